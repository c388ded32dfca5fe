package client

import (
	"context"
	"iter"

	"github.com/quorate/quorate/internal/machinewatch"
)

// Update is one step of a watch of the keys of the cluster's state machine. It is the same type as
// raftnode.Update:
//
//	type Update struct {
//		Position    uint64  // A watch After this yields what this one has not yet yielded.
//		Events      []Event // All that the command at Position changed under the prefix, in key order.
//		Interrupted error   // If not nil, why changes have stopped arriving. The watch keeps trying.
//	}
type Update = machinewatch.Update

// Event is what one command did to one key. It is the same type as raftnode.Event:
//
//	type Event struct {
//		Key     string
//		Value   []byte
//		Deleted bool
//	}
type Event = machinewatch.Event

// Listing is the machine's keys under a prefix, as of one position. Its method Apply(Update) brings it up to
// the next update of a watch [After] that position. It is the same type as raftnode.Listing:
//
//	type Listing struct {
//		Position uint64
//		Values   map[string][]byte
//	}
type Listing = machinewatch.Listing

// WatchOption changes what [Client.Watch] does.
type WatchOption = machinewatch.Option

// After starts a watch with the first change after a position, which may come from a [Listing], an [Update]
// or the machine itself, on any node or client of the cluster.
func After(position uint64) WatchOption { return machinewatch.After(position) }

// Watch yields the changes to the keys of the cluster's state machine that start with prefix, each once and
// in order, as raftnode.Node.Watch describes. It also continues across changes of server. If it fails with
// kv.ErrHistoryGone, call [Client.List], and watch from there.
//
// The caller needs the action auth.Query for a prefix that the machine has made watchable (see
// raftnode.MachineWatchable), and auth.Backup for any other.
func (c *Client) Watch(ctx context.Context, prefix string, options ...WatchOption) iter.Seq2[Update, error] {
	return machinewatch.Watch(ctx, c.conn, prefix, options)
}

// List returns the keys of the cluster's state machine that start with prefix, all as of one position, from
// which [Client.Watch] can continue. It reflects every write that was acknowledged before the call. Like
// Watch, it begins the machine's history, and it needs the same permission.
func (c *Client) List(ctx context.Context, prefix string) (Listing, error) {
	return machinewatch.List(ctx, c.conn, prefix)
}
