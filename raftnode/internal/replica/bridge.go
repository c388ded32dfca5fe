package replica

import (
	"context"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/raftnode/internal/core"
)

// These serve the planner and the reaper until they are tasks.

func (t serviceTerm) Seat() rsm.Seat                 { return t.r.config.Seat }
func (t serviceTerm) ElectionTimeout() time.Duration { return t.r.config.ElectionTimeout }

func (t serviceTerm) Reconfigure(ctx context.Context, target rsm.Configuration, command []byte) error {
	ctx, release := rsm.Within(ctx, t.ctx)
	defer release()
	_, err := t.r.propose(ctx, rsm.Command{Service: t.service, Body: command}, &core.Propose{Term: t.number, Configuration: &target})
	return err
}

func (t serviceTerm) Transfer(ctx context.Context, to rsm.Seat) error {
	ctx, release := rsm.Within(ctx, t.ctx)
	defer release()
	ctx, cancel := context.WithTimeout(ctx, t.ElectionTimeout())
	defer cancel()
	if err := t.r.Transfer(ctx, to); t.ctx.Err() == nil {
		return err
	}
	return nil
}

func (t serviceTerm) Mark(index uint64) {
	t.r.post(core.TaskStepped{Period: t.period, Task: 9, Effects: rsm.TaskEffects{WatchMatch: index}})
}
