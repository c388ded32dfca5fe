package main

import (
	"context"
	"errors"
	"time"

	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode"
)

// wake signals the dispatcher after a commit. It runs on every replica, but only the leader
// has a dispatcher.
func (s *scheduler) wake() {
	select {
	case s.news <- struct{}{}:
	default:
	}
}

// Lead is the dispatcher. It remembers nothing, so a new leader just carries on.
func (s *scheduler) Lead(ctx context.Context, term raftnode.Term) error {
	ticker := time.NewTicker(250 * time.Millisecond) // For workers that have just joined.
	defer ticker.Stop()
	for {
		if err := dispatch(ctx, term); err != nil {
			return err
		}
		select {
		case <-s.news:
		case <-ticker.C:
		case <-ctx.Done():
			return nil
		}
	}
}

// dispatch gives the oldest jobs to the workers that are up and idle.
func dispatch(ctx context.Context, term raftnode.Term) error {
	roster, err := term.Node().Members().List(ctx)
	if err != nil {
		return err
	}
	var idle []membership.Member
	var chosen int
	err = term.Node().Read(ctx, func(v raftnode.View) error {
		for _, m := range roster.Members {
			if _, busy := v.Get(heldKey(m.Lease)); m.Role == membership.Observer && m.Healthy && !busy {
				idle = append(idle, m)
			}
		}
		for range v.Scan(queue) {
			if chosen == len(idle) {
				break
			}
			chosen++
		}
		return nil
	}, raftnode.Stale())
	if err != nil {
		return err
	}

	// Apply checks all this again, so it is harmless if the stale read was out of date.
	for _, worker := range idle[:chosen] {
		_, err := term.Propose(ctx, encode(command{Assign: worker.Name, Lease: worker.Lease}))
		if _, rejected := errors.AsType[*raftnode.Rejection](err); err != nil && !rejected {
			return err
		}
	}
	return nil
}
