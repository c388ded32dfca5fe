package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/raftnode"
)

const (
	ttl        = 3 * time.Second
	serviceKey = "services/web"
)

// expireLeases grants many leases and never renews them. Every lease must then expire, and
// the key that is attached to the last one must be deleted.
func (s *story) expireLeases(ctx context.Context) error {
	node := s.cluster.serving()[0]

	// Concurrent calls share log entries and syncs, so many callers are cheap.
	start := time.Now()
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(512)
	for i := 1; i < s.leases && groupCtx.Err() == nil; i++ {
		group.Go(func() error {
			_, err := node.Leases().Grant(groupCtx, ttl)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	last, err := node.Leases().Grant(ctx, ttl)
	if err != nil {
		return err
	}
	took := time.Since(start)
	s.say("granted in %v (%.0f a second), each for %v", round(took), float64(s.leases)/took.Seconds(), ttl)

	if _, err := node.KV().Put(ctx, serviceKey, []byte("up"), kv.WithLease(last.ID)); err != nil {
		return err
	}
	if err := s.awaitNoLeases(ctx, node); err != nil {
		return err
	}

	// A holder may rely on its lease until its Deadline, by its own clock.
	late := time.Since(last.Deadline)
	if late < 0 {
		return fmt.Errorf("lease %v ended %v before its deadline", last.ID, -late)
	}
	switch _, err := node.KV().Get(ctx, serviceKey); {
	case err == nil:
		return fmt.Errorf("%q has outlived its lease", serviceKey)
	case !errors.Is(err, kv.ErrNotFound):
		return err
	}
	s.say("none left %v after the last one's deadline; its key %q went with it", round(late), serviceKey)
	return nil
}

func (s *story) awaitNoLeases(ctx context.Context, node *raftnode.Node) error {
	poll, progress := time.Tick(5*time.Millisecond), time.Tick(500*time.Millisecond)
	for node.Status().Leases > 0 {
		select {
		case <-poll:
		case <-progress:
			s.say("%d left", node.Status().Leases)
		case <-ctx.Done():
			return fmt.Errorf("%d leases are left: %w", node.Status().Leases, context.Cause(ctx))
		}
	}
	return nil
}
