package replica

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/raftnode/internal/core"
)

// term is one unbroken period in which this node leads and the services may act as the leader. A
// Raft term can have several, if the replica is suspended and resumes. See [core.Status].
type term struct {
	r              *Replica
	number, period uint64
	ctx            context.Context //nolint:containedctx // It ends with the period.
	end            context.CancelCauseFunc

	mu    sync.Mutex // It guards clock.
	clock core.Clock
}

// followLeadership starts and ends the work that this node does only as the leader.
func (l *loop) followLeadership(s core.Status) {
	if len(l.snapshots) > 0 && (s.Leader != l.config.Seat || s.Term != l.snapshotTerm) {
		for _, cancel := range l.snapshots {
			cancel()
		}
		clear(l.snapshots)
	}
	if l.term != nil && l.term.period != s.Period {
		l.term.end(rsm.ErrDeposed)
		l.term = nil
	}
	if t := l.term; t != nil {
		t.mu.Lock()
		t.clock = s.Clock
		t.mu.Unlock()
	} else if s.Period != 0 {
		l.term = &term{r: l.Replica, number: s.Term, period: s.Period, clock: s.Clock}
		l.term.ctx, l.term.end = context.WithCancelCause(l.life)
		select {
		case <-l.terms: // An earlier term has ended before it could be started.
		default:
		}
		l.terms <- l.term
	}
}

// runLeaders runs each [rsm.BlockingLeader], for one term after another.
func (r *Replica) runLeaders(terms <-chan *term) error {
	for {
		select {
		case <-r.life.Done():
			return nil
		case t := <-terms:
			if err := t.run(); err != nil {
				return err
			}
		}
	}
}

func (t *term) run() error {
	select {
	case t.r.leading <- struct{}{}:
		defer func() { <-t.r.leading }()
	case <-t.ctx.Done():
		return nil
	}
	group, ctx := errgroup.WithContext(t.ctx)
	for id, service := range t.r.config.Services {
		leader, ok := service.(rsm.BlockingLeader)
		if !ok || ctx.Err() != nil {
			continue
		}
		group.Go(func() error {
			return contain(id.String(), func() error {
				// When the term or the replica ends, a call can fail a moment before ctx ends.
				err := leader.RunLeader(ctx, serviceTerm{t, id})
				if ctx.Err() != nil || t.r.life.Err() != nil || errors.Is(err, rsm.ErrDeposed) {
					return nil
				}
				return err
			})
		})
	}
	return group.Wait()
}

// serviceTerm is one service's [rsm.Term].
type serviceTerm struct {
	*term
	service rsm.ServiceID
}

func (t serviceTerm) Barrier(ctx context.Context) error {
	ctx, release := rsm.Within(ctx, t.ctx)
	defer release()
	return t.r.Barrier(ctx)
}

func (t serviceTerm) Now() rsm.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.clock.Read(time.Now())
}

func (t serviceTerm) Propose(ctx context.Context, command []byte) ([]byte, error) {
	ctx, release := rsm.Within(ctx, t.ctx)
	defer release()
	return t.r.propose(ctx, rsm.Command{Service: t.service, Body: command}, t.number)
}
