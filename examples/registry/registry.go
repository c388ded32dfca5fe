package main

import (
	"context"
	"errors"
	"slices"

	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/raftnode/client"
)

func prefix(service string) string { return "services/" + service + "/" }

// advertise keeps an agent's address in the registry for as long as the agent is
// up. It returns when ctx ends or the agent stops.
func advertise(ctx context.Context, agent *client.Client, service, address string) error {
	// An agent that was cut off for longer than its TTL comes back on a new session, which has
	// no keys yet.
	for {
		session, err := agent.Session(ctx)
		if err != nil {
			return err
		}
		_, err = agent.KV().Put(ctx, prefix(service)+agent.Status().ID.String(), []byte(address), kv.WithLease(session.ID()))
		if err == nil {
			err = withdrawInherited(ctx, agent)
		}
		if errors.Is(err, client.ErrOutcomeUnknown) && ctx.Err() == nil {
			continue // A long outage interrupted the write. Repeating it is harmless.
		}
		if err != nil && !errors.Is(err, lease.ErrNotFound) {
			return err
		}
		select {
		case <-session.Done():
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// withdrawInherited deletes what the agent's last process advertised and this one
// does not. A restart resumes the lease, which would keep those keys alive.
func withdrawInherited(ctx context.Context, agent *client.Client) error {
	inherited, err := agent.InheritedKeys(ctx)
	for _, entry := range inherited {
		if _, err := agent.KV().Delete(ctx, entry.Key, kv.IfRevision(entry.Revision)); err != nil && !errors.Is(err, kv.ErrConflict) {
			return err
		}
	}
	return err
}

// discover calls changed with a service's addresses, and again whenever they differ.
// It returns when ctx ends or the client stops.
func discover(ctx context.Context, keys *kv.Manager, service string, changed func(addresses []string)) error {
	mirror, err := keys.Mirror(ctx, prefix(service))
	if err != nil {
		return err
	}
	defer mirror.Close()
	var last []string
	for first := true; ; first = false {
		next := mirror.Changed()
		var addresses []string
		for _, entry := range mirror.Page().Entries {
			addresses = append(addresses, string(entry.Value))
		}
		if slices.Sort(addresses); first || !slices.Equal(addresses, last) {
			last = addresses
			changed(addresses)
		}
		select {
		case <-next:
		case <-mirror.Done():
			return mirror.Err()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
