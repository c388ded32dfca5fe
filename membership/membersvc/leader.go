package membersvc

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// retriesPerTimeout is how many times in an election timeout the leader repeats a request that had no effect.
const retriesPerTimeout = 20

// leader is the task that carries out the planner's steps and the policy's requests, one at a time.
//
// The planner is a pure function, but the health that it reads may be an election timeout out of
// date, so it may count on a voter that has just died. So when a change of voters or a leadership
// transfer is first planned, this task records the commit index in the field mark. It withholds the
// step until the seats that the step depends on have stored the entry at that index, as evidence
// that they are still alive. It also lets a drop wait for a proof ([state.proofIsNear]).
//
// It also adds a transfer when it is stuck ([leader.handOverIfStuck]), and delays one that has
// failed before ([leader.transfer]). With nothing else to do, it moves leadership to where the policy
// prefers it ([placer]). None of these needs a timer, since HealthChanged comes with every heartbeat.
type leader struct {
	rsm.Leadership
	service *Service
	silent  silentSeats
	placer  placer

	// seen is the membership state as of the previous call of Step.
	seen *state
	// busy is set while a request is under way, and actedOn is the state from which the last
	// request was planned. If the state is still actedOn when a request ends, the next request
	// waits until retryAt.
	busy    bool
	actedOn *state
	retryAt time.Time

	// planned is the planner's previous step. mark is the log index that seats must have stored
	// before a change of voters or a leadership transfer may rely on them.
	planned step
	mark    uint64
	// began is when this task was first stepped, and earlierAttempts how many transfers this node had
	// attempted by then on the same roster.
	began           time.Time
	earlierAttempts int
	// stuckSince is when the planner became idle while this leader was to lose its vote, or zero.
	stuckSince time.Time
}

func (l *leader) Step(now rsm.Moment, event rsm.TaskEvent) (rsm.TaskEffects, error) {
	s := l.service.working
	if l.began.IsZero() {
		l.begin(now, s)
	}
	switch e := event.(type) {
	case rsm.StateChanged:
		if s == l.seen { // Most commits do not concern membership.
			return rsm.TaskEffects{WakeAt: l.retryAt, WatchMatch: l.mark}, nil
		}
	case rsm.RequestDone:
		l.backOff(now, e.Err)
	case rsm.TimerFired:
		l.retryAt = time.Time{}
	case rsm.Deposed:
		l.service.leading = false
		return rsm.TaskEffects{}, nil
	}
	if l.seen = s; s != l.actedOn {
		l.retryAt = time.Time{}
	}
	l.silent.update(l.service.log, s, now.Health, l.ElectionTimeout)
	l.placer.observe(now)

	var request *rsm.TaskRequest
	var err error
	if !l.busy && l.retryAt.IsZero() {
		l.actedOn = s
		request, err = l.next(now, s)
		l.busy = request != nil
	}
	return rsm.TaskEffects{Request: request, WakeAt: l.retryAt, WatchMatch: l.mark}, err
}

func (l *leader) begin(now rsm.Moment, s *state) {
	l.began = now.Time
	if t := l.service.transfers; t.version == s.version {
		l.earlierAttempts = t.attempts
	}
}

// backOff records that a request has ended, and delays the next one unless the state changes.
func (l *leader) backOff(now rsm.Moment, err error) {
	if err != nil {
		l.service.log.Debug("a membership step will be tried again", "error", err)
		l.placer.target = 0
	}
	l.stuckSince = time.Time{} // The policy gets its turn between two attempts to hand over.
	l.busy, l.retryAt = false, now.Time.Add(l.ElectionTimeout/retriesPerTimeout)
}

// next returns the request to make now, or nil.
func (l *leader) next(now rsm.Moment, s *state) (*rsm.TaskRequest, error) {
	p, config := l.handOverIfStuck(s.plan(now.Health), now, s), s.configuration()
	alive := l.updateMark(p, s, now.Health)
	switch {
	case p.idle():
		if len(s.running) == 0 {
			l.service.transfers = transfers{} // Whatever they were for is over.
		}
		if request, err := l.followPolicy(now, s); request != nil || err != nil {
			return request, err
		}
		return l.followPreference(now, s)
	case len(p.transferTo) > 0:
		return l.transfer(now, s, p.transferTo, alive), nil
	case len(p.drop) > 0 && len(p.add) == 0 && s.proofIsNear(now.Health):
		return nil, nil
	}
	e := s.edit(0)
	e.advance(p, now.Time.Unix())
	target := e.configuration()
	if p.changesVoters() && (!target.Quorum(alive) || len(failing(p.promote, alive)) > 0) {
		return nil, nil
	}
	command, err := proto.Marshal(&wire.MembershipCommand{Kind: &wire.MembershipCommand_Step{Step: p.encode(s, now.Time.Unix())}})
	if target.Equal(config) {
		return &rsm.TaskRequest{Command: command}, err
	}
	return &rsm.TaskRequest{Command: command, Configuration: &target}, err
}

// proofIsNear reports whether a healthy new voter has yet to report that it has applied its promotion.
// It does so within an election timeout, or stops being healthy. A step that drops a seat waits for
// that, so that the proof needs no entry of its own.
func (s *state) proofIsNear(h rsm.Health) bool {
	return len(s.seatsWhere(func(m *member, st *seat) bool {
		return st.role == voter && m.awaitsProof(st) && healthy(h)(st.id) && h.Seats[st.id].Applied < st.since
	})) > 0
}

// transfers counts a node's attempts to transfer leadership on one version of the roster.
type transfers struct {
	version  uint64
	attempts int
}

// maxTransferPause is the most election timeouts for which a leader serves before it repeats a transfer.
const maxTransferPause = 10

// transfer returns a request to transfer leadership to one of the given voters that is alive, or nil.
// The first attempt is only to those of the highest priority.
//
// A voter that reaches the leader may not reach a majority. A transfer to it then costs an election,
// which this node may win again. So the count of attempts outlasts the term. Each goes to the next
// voter, and a leader that is elected again serves for a while first, for longer each time.
func (l *leader) transfer(now rsm.Moment, s *state, to []rsm.Seat, alive seatTest) *rsm.TaskRequest {
	t := &l.service.transfers
	if t.version != s.version {
		*t, l.earlierAttempts = transfers{version: s.version}, 0
	}
	priorities := s.priorities()
	to = passing(to, func(id rsm.Seat) bool { return alive(id) && (t.attempts > 0 || priorities[id] == priorities[to[0]]) })
	if len(to) == 0 || now.Time.Sub(l.began) < time.Duration(min(l.earlierAttempts, maxTransferPause))*l.ElectionTimeout {
		return nil
	}
	t.attempts++
	return &rsm.TaskRequest{TransferTo: to[(t.attempts-1)%len(to)]}
}

// stuckTimeouts is for how many election timeouts a leader that is to lose its vote waits for a
// step to become possible, before it lets another voter try.
const stuckTimeouts = 2

// handOverIfStuck returns p, or else a leadership transfer if the planner has long been idle
// although this leader is to lose its vote. The planner sees the seats only through this leader's
// links, and the leader may be leaving just because those are bad. So even a last resort will do.
func (l *leader) handOverIfStuck(p step, now rsm.Moment, s *state) step {
	if !p.idle() || len(s.running) == 0 || !slices.Contains(s.leaving(), l.Seat) {
		l.stuckSince = time.Time{}
		return p
	}
	if l.stuckSince = cmp.Or(l.stuckSince, now.Time); now.Time.Sub(l.stuckSince) >= stuckTimeouts*l.ElectionTimeout {
		p.transferTo = subtract(s.transferees(s.configuration().Voters, now.Health), s.leaving())
	}
	return p
}

// updateMark sets l.mark to the commit index if p is a change of voters or a leadership transfer
// that differs from the previous plan. It returns a test for the seats that are healthy and have
// stored the log up to l.mark.
//
// l.mark does not move while the plan stays the same, so new entries cannot keep it out of reach.
// An operation's WaitingFor does not mention this wait: either the seats store the entry within a
// round trip, or their health soon shows why they have not.
func (l *leader) updateMark(p step, s *state, h rsm.Health) seatTest {
	same := slices.Equal(p.promote, l.planned.promote) && slices.Equal(p.demote, l.planned.demote) &&
		slices.Equal(p.transferTo, l.planned.transferTo)
	if l.planned = p; !same && (p.changesVoters() || len(p.transferTo) > 0) {
		l.mark = max(s.index, h.Commit)
	}
	return func(id rsm.Seat) bool { return healthy(h)(id) && h.Seats[id].Match >= l.mark }
}

// followPolicy returns a request to start the operation that the membership policy calls for now,
// or nil if there is none.
func (l *leader) followPolicy(now rsm.Moment, s *state) (*rsm.TaskRequest, error) {
	r := s.advise(now.Health, l.ElectionTimeout)
	if r == nil {
		return nil, nil
	}
	r.Key = fmt.Sprintf("policy-%016x", l.Rand.Uint64())
	// Try the request on a copy of the state first. Otherwise one that is past a limit would fill
	// the log with rejections.
	if err := s.edit(0).submit(r, thePolicy); err != nil {
		l.backOff(now, err)
		return nil, nil
	}
	advice := &wire.MembershipAdvice{Revision: s.revision, Request: r}
	command, err := proto.Marshal(&wire.MembershipCommand{Kind: &wire.MembershipCommand_Advice{Advice: advice}})
	return &rsm.TaskRequest{Command: command}, err
}
