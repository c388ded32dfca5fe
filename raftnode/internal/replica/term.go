package replica

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/quorate/quorate/internal/rsm"
)

// term is a reign as the services see it. It is an [rsm.Term] once it has been
// given a service.
type term struct {
	r       *Replica
	number  uint64
	clock   *clock
	ctx     context.Context //nolint:containedctx // The life of the term.
	service rsm.ServiceID
}

// beginTerm has the services' Lead started, and returns the way to stop it.
// Only the loop calls it.
func (r *Replica) beginTerm(ctx context.Context, number uint64, clock *clock) context.CancelCauseFunc {
	ctx, stop := context.WithCancelCause(ctx)
	select {
	case <-r.terms: // An earlier term ended before its Lead could start.
	default:
	}
	r.terms <- &term{r: r, number: number, clock: clock, ctx: ctx}
	return stop
}

// runLeaders runs the services' Lead, for one term after another.
func (r *Replica) runLeaders(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case t := <-r.terms:
			if err := t.lead(); err != nil {
				return err
			}
		}
	}
}

func (t *term) lead() error {
	select {
	case t.r.leading <- struct{}{}:
		defer func() { <-t.r.leading }()
	case <-t.ctx.Done():
		return nil
	}
	group, ctx := errgroup.WithContext(t.ctx)
	for _, id := range t.r.order {
		leader, ok := t.r.config.Services[id].(rsm.Leader)
		if !ok || ctx.Err() != nil {
			continue
		}
		handle := *t
		handle.service = id
		group.Go(func() error {
			return contain(id.String(), func() error {
				// A proposal can learn of the end of the term, or of the
				// replica, a moment before ctx does.
				err := leader.Lead(ctx, &handle)
				if ctx.Err() != nil || t.r.life.Err() != nil || errors.Is(err, rsm.ErrDeposed) {
					return nil
				}
				return err
			})
		})
	}
	return group.Wait()
}

func (t *term) Seat() rsm.Seat                 { return t.r.config.Seat }
func (t *term) ElectionTimeout() time.Duration { return t.r.config.ElectionTimeout }
func (t *term) Now() rsm.Time                  { return t.clock.peek(time.Now()) }

func (t *term) propose(ctx context.Context, command []byte, target *rsm.Configuration) ([]byte, error) {
	ctx, release := rsm.Within(ctx, t.ctx)
	defer release()
	p := newProposal(rsm.Command{Service: t.service, Body: command})
	p.onlyIn, p.target = t.number, target
	return t.r.propose(ctx, p)
}

func (t *term) Propose(ctx context.Context, command []byte) ([]byte, error) {
	return t.propose(ctx, command, nil)
}

func (t *term) Reconfigure(ctx context.Context, target rsm.Configuration, command []byte) error {
	_, err := t.propose(ctx, command, &target)
	return err
}

func (t *term) Transfer(ctx context.Context, to rsm.Seat) error {
	ctx, release := rsm.Within(ctx, t.ctx)
	defer release()
	ctx, cancel := context.WithTimeout(ctx, t.ElectionTimeout())
	defer cancel()
	if err := t.r.Transfer(ctx, to); t.ctx.Err() == nil && err != nil {
		return fmt.Errorf("hand over to seat %d: %w", to, err)
	}
	return nil
}

func (t *term) Mark(index uint64) {
	t.r.ask(t.ctx, func(l *loop) {
		if l.reigns(t.number) && l.reign.mark != index {
			// A seat may have passed the mark since the last publication.
			l.reign.mark, l.reign.stale = index, true
		}
	})
}
