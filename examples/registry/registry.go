package main

import (
	"context"
	"errors"
	"maps"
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
	var last []string
	first := true
	tell := func(byKey map[string]string) {
		if addresses := slices.Sorted(maps.Values(byKey)); first || !slices.Equal(addresses, last) {
			first, last = false, addresses
			changed(addresses)
		}
	}
	for {
		// A watch that has fallen too far behind starts over from a listing.
		if err := follow(ctx, keys, prefix(service), tell); !errors.Is(err, kv.ErrHistoryGone) {
			return err
		}
	}
}

// follow lists the keys under a prefix, and then watches from where it listed.
func follow(ctx context.Context, keys *kv.Manager, prefix string, tell func(map[string]string)) error {
	byKey := map[string]string{}
	var revision uint64
	for page, err := range keys.Pages(ctx, prefix) {
		if err != nil {
			return err
		}
		for _, entry := range page.Entries {
			byKey[entry.Key] = string(entry.Value)
		}
		revision = page.Revision
	}
	tell(byKey)
	for update, err := range keys.Watch(ctx, prefix, kv.After(revision)) {
		if err != nil {
			return err
		}
		for _, event := range update.Events {
			if event.Type == kv.EventDelete {
				delete(byKey, event.Key)
			} else {
				byKey[event.Key] = string(event.Value)
			}
		}
		tell(byKey)
	}
	return nil
}
