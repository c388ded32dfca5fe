package raftnode

import (
	"context"
	"iter"

	"github.com/quorate/quorate/internal/machinewatch"
)

// MachineWatchable is a [Machine] that lets ordinary clients list and watch some of its keys. Without it,
// only the node's own program and callers that may take a backup can.
type MachineWatchable interface {
	// Watchable returns the prefixes of those keys. They are shown, as Apply stored them, to any caller that
	// may query the machine. [Config.Authorize] is asked about the action Query, with a nil Body and with
	// the caller's prefix as Key.
	//
	// [Start] calls it once. It decides only what this node shows, so builds may differ in it.
	Watchable() (prefixes []string)
}

// Update is one step of a watch of a [Machine]'s keys. Package client has the same type.
//
//	type Update struct {
//		// Position is how far the watch has got: a watch After it yields exactly the
//		// changes that this one has not yet yielded.
//		Position uint64
//		// Events are all that the command at Position changed under the prefix, in key
//		// order. There are none in an update that reports progress or an interruption.
//		Events []Event
//		// Interrupted, if not nil, says why changes have stopped arriving. The watch
//		// keeps trying, and its next update means that it has reconnected.
//		Interrupted error
//	}
type Update = machinewatch.Update

// Event is what one command did to one of a [Machine]'s keys, which is its last write to it. Setting a key to
// the value that it has is an event. Deleting a key that was absent before the command is not.
//
//	type Event struct {
//		Key     string
//		Value   []byte
//		Deleted bool
//	}
type Event = machinewatch.Event

// Listing is a [Machine]'s keys under a prefix, as of one position. Its method Apply(Update) brings it up to
// the next update of a watch [After] that position. Package client has the same type.
//
//	type Listing struct {
//		Position uint64
//		Values   map[string][]byte
//	}
type Listing = machinewatch.Listing

// WatchOption changes what [Node.Watch] does. Package client has the same type.
type WatchOption = machinewatch.Option

// After starts a watch with the first change after a position, which may come from a [Listing], an [Update]
// or [View.Position], on any node or client of the cluster.
func After(position uint64) WatchOption { return machinewatch.After(position) }

// Watch yields the changes to the [Machine]'s keys that start with prefix, by Apply or by LeaseEnded. It
// yields each once and in order, until ctx ends or the loop is left. An error is the last thing yielded.
//
// It starts with the changes to come, unless [After] says otherwise. Its first update has no events, and says
// that the watch is open. It continues across changes of leader, restarts and snapshots. While only other
// keys of the machine change, it reports its progress every second.
//
// A machine has no history, and pays nothing for one, until it is first watched or listed, by anyone. That
// commits a command of the library's, and fails with [ErrIncompatible] until every member runs v0.2.0 or
// later. From then on every write of the machine, under any prefix, is also stored in its history. That is
// trimmed by the cluster's kv.Retention, and its size is counted apart from that of the keys' history.
//
// A watch fails with kv.ErrHistoryGone if it needs a change from before the history began or before a
// restore, or one that has been trimmed. Every watch also fails at a command that is too large to record: one
// that writes over 128 MiB, counting 32 bytes more for each key, or a value of over 2 MiB in LeaseEnded.
// Call [Node.List], and watch from there.
//
// A machine whose state is outside the library has no keys, and the watch fails with [ErrInvalid].
func (n *Node) Watch(ctx context.Context, prefix string, options ...WatchOption) iter.Seq2[Update, error] {
	return machinewatch.Watch(ctx, n.local, prefix, options)
}

// List returns the [Machine]'s keys that start with prefix, all as of one position, from which [Node.Watch]
// can continue. It reflects every write that was acknowledged before the call. Like Watch, it begins the
// machine's history, so use [Node.Read] if no watch is to follow.
func (n *Node) List(ctx context.Context, prefix string) (Listing, error) {
	return machinewatch.List(ctx, n.local, prefix)
}
