package membersvc

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// Lead runs the planner and the policy at every change of the state or of
// health, and prunes the observers, until the term ends.
func (s *Service) RunLeader(ctx context.Context, term rsm.Term) error {
	s.leading.Store(true)
	defer s.leading.Store(false)
	ctx, stop := context.WithCancel(ctx)
	var pruning sync.WaitGroup
	pruning.Go(func() { s.pruneObservers(ctx, term) })
	defer pruning.Wait()
	defer stop()

	l, absent := &leader{term: term}, absentees{}
	for ctx.Err() == nil {
		applied, changed := s.applied()
		health, observed := s.health()
		if health.Leader == term.Seat() {
			absent.update(s.log, applied, health, term.ElectionTimeout())
		}
		acted, err := l.act(ctx, applied, health)

		var retry <-chan time.Time
		switch {
		case errors.Is(err, rsm.ErrDeposed):
			return nil
		case err != nil:
			s.log.Debug("a membership step will be tried again", "error", err)
			fallthrough
		case acted:
			// Whether the step took effect is for the state to say. If it did,
			// changed is closed already.
			retry, observed = time.After(term.ElectionTimeout()/retriesPerTimeout), nil
		}
		select {
		case <-ctx.Done():
		case <-changed:
		case <-observed:
		case <-retry:
		}
	}
	return nil
}

const retriesPerTimeout = 20

// leader is what Lead remembers within one term.
type leader struct {
	term rsm.Term
	// pending is the step that waits for seats to store the entry at mark.
	pending step
	mark    uint64
	// handOvers counts the attempts, so that each goes to another voter.
	handOvers int
}

// act takes at most one step, and reports whether it tried to.
func (l *leader) act(ctx context.Context, s *state, h rsm.Health) (bool, error) {
	if h.Leader != l.term.Seat() {
		return false, nil
	}
	p := s.plan(h)
	fresh := l.freshness(p, s, h)
	switch {
	case len(p.handOver) > 0:
		heirs := subtract(p.handOver, failing(p.handOver, fresh))
		if len(heirs) == 0 {
			return false, nil
		}
		heir := heirs[l.handOvers%len(heirs)]
		l.handOvers++
		return true, l.term.Transfer(ctx, heir)
	case p.changesVoters():
		voters := s.configuration().Voters
		after := move{promote: p.promote, demote: p.demote}.after(voters)
		if !majority(voters, fresh) || !majority(after, fresh) || len(failing(p.promote, fresh)) > 0 {
			return false, nil
		}
	case p.idle():
		return l.followPolicy(ctx, s, h)
	}
	return true, l.take(ctx, s, p)
}

// freshness returns a test for seats that are healthy on evidence no older than
// the reason for the step. Health alone may be an election timeout out of date,
// and a voter that died just before the request must not be counted on.
//
// The mark stays put for as long as the plan does, so later entries cannot keep
// moving it out of reach. Blockers ignore it: it is reached within a round
// trip, or else health soon shows why.
func (l *leader) freshness(p step, s *state, h rsm.Health) seatTest {
	same := slices.Equal(p.promote, l.pending.promote) && slices.Equal(p.demote, l.pending.demote) &&
		slices.Equal(p.handOver, l.pending.handOver)
	if l.pending = p; !same && (p.changesVoters() || len(p.handOver) > 0) {
		l.mark = max(s.index, h.Commit)
		l.term.Mark(l.mark)
	}
	return func(id rsm.Seat) bool { return healthy(h)(id) && h.Seats[id].Match >= l.mark }
}

func (l *leader) take(ctx context.Context, s *state, p step) error {
	now := time.Now().Unix()
	next := s.edit(0)
	next.advance(p, now)
	command, err := proto.Marshal(&wire.MembershipCommand{Kind: &wire.MembershipCommand_Step{Step: p.encode(s, now)}})
	if err != nil {
		return err
	}
	// A step that is only slow does no harm when it is sent again: the second
	// is rejected as stale.
	ctx, cancel := context.WithTimeout(ctx, 2*l.term.ElectionTimeout())
	defer cancel()
	if target := next.configuration(); !target.Equal(s.configuration()) {
		return l.term.Reconfigure(ctx, target, command)
	}
	_, err = l.term.Propose(ctx, command)
	return err
}

func (l *leader) followPolicy(ctx context.Context, s *state, h rsm.Health) (bool, error) {
	r := s.advise(h, l.term.ElectionTimeout())
	if r == nil {
		return false, nil
	}
	r.Key = newKey("policy")
	// Advice that is past a limit would otherwise fill the log with rejections.
	if err := s.edit(0).submit(r, thePolicy); err != nil {
		return false, err
	}
	advice := &wire.MembershipAdvice{Revision: s.revision, Request: r}
	command, err := proto.Marshal(&wire.MembershipCommand{Kind: &wire.MembershipCommand_Advice{Advice: advice}})
	if err != nil {
		return false, err
	}
	_, err = l.term.Propose(ctx, command)
	return true, err
}

// newKey returns a key with 80 random bits.
func newKey(prefix string) string { return prefix + "-" + strings.ToLower(rand.Text()[:16]) }
