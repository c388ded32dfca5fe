// Package machinewatch is the caller's half of watching the keys of the user's machine. Nodes and clients
// share it, and package raftnode documents it. The other half is raftnode/internal/recorder.
package machinewatch

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/history"
	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/leaseproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// ErrNotBegun refuses a watch of a machine that has no history yet. The caller then begins it.
var ErrNotBegun = rsm.NewError("history-not-begun", "the machine's history has not begun")

// Event is raftnode.Event.
type Event struct {
	Key     string
	Value   []byte
	Deleted bool
}

// Update is raftnode.Update.
type Update struct {
	Position    uint64
	Events      []Event
	Interrupted error
}

// Option is raftnode.WatchOption.
type Option func(*options)

type options struct{ after *uint64 }

// After is raftnode.After.
func After(position uint64) Option { return func(o *options) { o.after = &position } }

// Watch is raftnode.Node.Watch.
func Watch(ctx context.Context, conn rsm.Conn, prefix string, with []Option) iter.Seq2[Update, error] {
	var o options
	for _, option := range with {
		option(&o)
	}
	return func(yield func(Update, error) bool) {
		if err := follow(ctx, conn, prefix, o.after, func(u Update) bool { return yield(u, nil) }); err != nil {
			yield(Update{}, explain(ctx, "watch", prefix, err))
		}
	}
}

// follow runs a watch until it fails or yield returns false. It begins the history if need be.
func follow(ctx context.Context, conn rsm.Conn, prefix string, after *uint64, yield func(Update) bool) error {
	request := &wire.KVWatch{Prefix: []byte(prefix), After: after}
	for {
		err := history.Follow(ctx, conn, rsm.MachineHistory, request, decodeEvents, func(u history.Update[Event]) bool {
			return yield(Update{u.Revision, u.Events, u.Interrupted})
		})
		if !errors.Is(err, ErrNotBegun) {
			return err
		}
		begin := &wire.MachineHistoryCommand{BeginFor: append([]byte{}, prefix...)}
		if _, err := conn.Propose(ctx, rsm.Command{Service: rsm.MachineHistory, Body: rsm.Encode(begin), Repeatable: true}); err != nil {
			return fmt.Errorf("begin its history: %w", err)
		}
	}
}

func decodeEvents(encoded []*wire.KVEvent) ([]Event, error) {
	events := make([]Event, len(encoded))
	var record wire.KVRecord
	for i, e := range encoded {
		if proto.Unmarshal(e.GetRecord(), &record) != nil {
			return nil, leaseproto.ErrBadAnswer
		}
		events[i] = Event{Key: string(e.GetKey()), Value: record.GetValue(), Deleted: len(e.GetRecord()) == 0}
	}
	return events, nil
}

// explain adds to err what was being done, and what to try.
func explain(ctx context.Context, verb, prefix string, err error) error {
	switch {
	case ctx.Err() != nil:
		err = rsm.Mark(err, ctx.Err())
	case errors.Is(err, rsm.ErrDenied):
		err = fmt.Errorf("%w (a prefix that the machine's Watchable method names needs the action Query, and any other Backup)", err)
	case strings.Contains(err.Error(), fmt.Sprintf("does not run service %d", uint8(rsm.MachineHistory))): // A v0.1.0 server says no more.
		err = rsm.Errorf(rsm.ErrIncompatible, "the server runs v0.1.0: upgrade it")
	}
	return fmt.Errorf("%s the machine's keys under %s: %w", verb, kvproto.Quote(prefix), err)
}
