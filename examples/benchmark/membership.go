package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// A step is one change of voters.
type step struct{ newcomers, leavers []node }

// replaceVoter puts a blank node in the place of a healthy follower.
func replaceVoter(ctx context.Context, c reconfigurer, opts options) ([]float64, error) {
	return reconfigure(ctx, c, opts, func(leader node) []step {
		return []step{{newcomers: []node{3}, leavers: []node{leader.nextFounder()}}}
	})
}

// growAndShrink adds two blank nodes and, once both work, removes them.
func growAndShrink(ctx context.Context, c reconfigurer, opts options) ([]float64, error) {
	return reconfigure(ctx, c, opts, func(node) []step {
		return []step{{newcomers: []node{3, 4}}, {leavers: []node{3, 4}}}
	})
}

// reconfigure returns how long the steps take, with one writer at the leader
// throughout, none of whose writes may fail.
//
// The time includes the requests, starting each newcomer on an empty directory (etcd cannot
// start one before it is added), its catching up with the preloaded keys and the writer's,
// and the removals. It excludes founding, preloading, settling, stopping the leavers, and
// checking the outcome.
//
// Every system is timed to the same end state. Each newcomer is a voter, and has synced and applied
// the log up to the entry that made it one, and so every write acknowledged before that. The leader
// has applied the leavers' removal. The peers' own calls return before the first of those, so their
// change methods wait for it. The keys are then looked for on each newcomer, outside the time.
//
// The way there differs. The peers make a newcomer a voter before it has any data, and send it the
// log: two entries for a replacement. quorate checks that it can reach the newcomer, sends it a
// snapshot as a learner, and then changes the voters jointly: six entries.
func reconfigure(ctx context.Context, c reconfigurer, opts options, plan func(leader node) []step) ([]float64, error) {
	leader, err := establishWithKeys(ctx, c, opts.preload)
	if err != nil {
		return nil, err
	}
	if err := c.settle(ctx); err != nil {
		return nil, err
	}

	var took time.Duration
	var finished atomic.Bool
	voters := slices.Clone(founders)
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() error {
		for w := newWorkload(1); !finished.Load(); {
			if err := c.put(groupCtx, leader, w.key(), w.value()); err != nil {
				return fmt.Errorf("a write failed during the change: %w", err)
			}
		}
		return nil
	})
	group.Go(func() error {
		defer finished.Store(true)
		for _, s := range plan(leader) {
			start := time.Now()
			if err := c.change(groupCtx, leader, s.newcomers, s.leavers); err != nil {
				return err
			}
			took += time.Since(start)

			voters = slices.DeleteFunc(append(voters, s.newcomers...), func(n node) bool { return slices.Contains(s.leavers, n) })
			if err := errors.Join(checkPreloaded(groupCtx, c, s.newcomers), checkVoters(groupCtx, c, leader, voters)); err != nil {
				return err
			}
		}
		return nil
	})
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return []float64{took.Seconds()}, replicate(ctx, c, leader, "changed", voters)
}

// checkPreloaded checks, without waiting, that the nodes have applied the last of the preloaded keys.
func checkPreloaded(ctx context.Context, c cluster, nodes []node) error {
	for _, n := range nodes {
		if held, err := c.holds(ctx, n, lastPreloaded); !held {
			return errors.Join(fmt.Errorf("the change returned before %v had the data", n), err)
		}
	}
	return nil
}

func checkVoters(ctx context.Context, c reconfigurer, leader node, voters []node) error {
	got, err := c.voters(ctx, leader)
	if err != nil {
		return err
	}
	var want []string
	for _, n := range voters {
		want = append(want, c.address(n))
	}
	slices.Sort(got)
	slices.Sort(want)
	if !slices.Equal(got, want) {
		return fmt.Errorf("the change returned with the voters at %v, not %v", got, want)
	}
	return nil
}
