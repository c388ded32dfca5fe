package main

// This file measures how soon a million leases that etcd's clientv3 granted are gone.

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// withClientv3 is measure with the trial's client connected to the leader.
func withClientv3(measure func(*leaseTrial, context.Context) error) func(*leaseTrial, context.Context) error {
	return func(t *leaseTrial, ctx context.Context) (err error) {
		if t.client, err = newClientv3(t.cluster.clientAddress(t.leader)); err != nil {
			return err
		}
		return errors.Join(measure(t, ctx), t.client.Close())
	}
}

// timeUntilGone grants leases that fall due within a second, since TTLs are whole seconds. It times them from the
// first deadline until the client's listing lacks them, and scales that to a million. It waits for all of quorate's,
// and for etcd only as long as the sample.
func (t *leaseTrial) timeUntilGone(ctx context.Context) error {
	due, err := t.fillDueTogether(ctx, 0, shortTTL)
	if err != nil {
		return err
	}
	defer t.saying("waiting for the leases to end")()
	if c := t.ours(); c != nil {
		err = until(ctx, "the leases have ended", func() (bool, error) {
			return c.nodes[t.leader].Status().Leases <= survivorsOf(t.size), c.nodes[t.leader].Err()
		})
	} else {
		err = pause(ctx, time.Until(due)+t.sample)
	}
	if err != nil {
		return err
	}
	listed, err := t.client.Leases(ctx)
	if err != nil {
		return err
	}
	took, gone := time.Since(due), t.size-len(listed.Leases)
	if t.ours() != nil && len(listed.Leases) != survivorsOf(t.size) {
		return fmt.Errorf("%d leases are listed, want %d", len(listed.Leases), survivorsOf(t.size))
	}
	if gone == 0 {
		t.result("a million are gone after", "-", "none ended within the sample")
		return nil
	}
	million := took.Seconds() * 1e6 / float64(gone)
	t.result("a million are gone after", seconds.format(million), fmt.Sprintf("%s were in %s", grouped(gone), showTime(took)),
		t.besideEtcd("gone", million, atMost, 0.01))
	return nil
}
