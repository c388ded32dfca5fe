package membersvc

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// placer is what the leader's task remembers in order to move leadership to where the policy prefers it.
type placer struct {
	// healthySince has, for each healthy seat, since when this leader has seen it so without a break.
	healthySince map[rsm.Seat]time.Time
	// target, unless it is zero, is the seat whose transfer has been counted and is yet to be made. It
	// must first have applied the entry at index, which shows that its disk and its applier still work.
	target rsm.Seat
	index  uint64
}

func (p *placer) observe(now rsm.Moment) {
	if p.healthySince == nil {
		p.healthySince = map[rsm.Seat]time.Time{}
	}
	maps.DeleteFunc(p.healthySince, func(id rsm.Seat, _ time.Time) bool { return !healthy(now.Health)(id) })
	for id := range now.Health.Seats {
		if _, known := p.healthySince[id]; !known && healthy(now.Health)(id) {
			p.healthySince[id] = now.Time
		}
	}
}

// followPreference returns the request that the policy's preference for the leader calls for now, or nil.
// A transfer takes two requests: one that counts it, and then the transfer itself.
func (l *leader) followPreference(now rsm.Moment, s *state) (*rsm.TaskRequest, error) {
	p, h := &l.placer, now.Health
	timeoutsSince := func(t time.Time) int { return int(now.Time.Sub(cmp.Or(t, now.Time)) / l.ElectionTimeout) }
	if p.target != 0 {
		return l.transferToTarget(h, s), nil
	}
	if to := s.betterLeader(h, func(id rsm.Seat) int { return timeoutsSince(p.healthySince[id]) }); to != nil {
		p.target, p.index, p.healthySince[to.id] = to.id, h.Commit+1, now.Time
		return countHandovers(to.id, min(to.handovers+1, maxDoublings))
	}
	if _, own := s.seat(l.Seat); own != nil && own.handovers > 0 && timeoutsSince(l.began) >= provenLeadership {
		return countHandovers(l.Seat, 0)
	}
	return nil, nil
}

// transferToTarget returns the transfer that has been counted, or nil if its target is not ready. It
// gives the transfer up if that is no longer called for.
func (l *leader) transferToTarget(h rsm.Health, s *state) *rsm.TaskRequest {
	to, priorities := l.placer.target, s.priorities()
	if !slices.Contains(s.outranking(l.Seat, priorities), to) || s.obstacle(to, h, priorities) != "" {
		l.placer.target = 0
		return nil
	}
	if h.Seats[to].Applied < l.placer.index {
		return nil
	}
	l.placer.target = 0
	if _, st := s.seat(to); st.handovers == 0 { // A change of the lists has reset the count.
		return nil
	}
	l.service.log.Info("transferring leadership to a voter that the policy prefers", "name", s.nameOf(to))
	return &rsm.TaskRequest{TransferTo: to}
}

// countHandovers returns the request that sets a seat's count of transfers to n.
func countHandovers(id rsm.Seat, n uint32) (*rsm.TaskRequest, error) {
	handovers := &wire.MembershipHandovers{Seat: uint64(id), Count: n}
	command, err := proto.Marshal(&wire.MembershipCommand{Kind: &wire.MembershipCommand_Handovers{Handovers: handovers}})
	return &rsm.TaskRequest{Command: command}, err
}
