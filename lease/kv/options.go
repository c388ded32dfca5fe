package kv

import (
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
)

// WriteOption changes what a write does.
type WriteOption func(*write)

type write struct {
	command        wire.KVCommand
	idempotencyKey string
}

func (w *write) with(options []WriteOption) *write {
	for _, option := range options {
		option(w)
	}
	return w
}

// isPlain reports whether the options have asked for nothing.
func (w *write) isPlain() bool { return w.idempotencyKey == "" && proto.Size(&w.command) == 0 }

// WithLease attaches the key of a put to a lease, so that it is deleted when the lease
// ends. If the lease is not live, the put fails with [lease.ErrNotFound] and changes
// nothing. Zero is no lease.
func WithLease(id lease.ID) WriteOption {
	return func(w *write) { w.command.Lease = uint64(id) }
}

// IfRevision writes only if the key's [Entry.Revision] is still the given one, and
// otherwise fails with [ErrConflict]. A key that is absent is at revision zero.
func IfRevision(revision uint64) WriteOption {
	return func(w *write) { w.command.IfRevision = &revision }
}

// IfAbsent writes only if there is no such key. It is IfRevision(0).
func IfAbsent() WriteOption { return IfRevision(0) }

// Fence is a condition that holds for as long as Key is at the revision Token. Package
// lock gives one to each holder of a lock.
type Fence struct {
	Key string
	// Token is the fencing token: the revision that Key must have. Each holder of a lock has a
	// greater one than all earlier holders.
	Token uint64
}

// WithFence writes only if fence still holds, and otherwise fails with [ErrFenced]. The fence is
// checked atomically with the write, as the write is applied, so the check is valid however long
// the writer was paused.
func WithFence(fence Fence) WriteOption {
	return func(w *write) { w.command.Fence = &wire.KVFence{Key: []byte(fence.Key), Token: fence.Token} }
}

// WithIdempotencyKey names a write, in up to 256 bytes, so that it can be repeated after an unknown
// outcome. It applies once, and every repeat gets the first result. Another write under the same
// name is refused. The cluster remembers a name for an hour, or until a million newer ones have
// come. An empty name means that the write has no idempotency key. Where nodes have an Authorize
// hook, each caller has names of its own.
//
// A write whose condition fails uses up its name: a repeat gets the same failure. So take a new name
// for a new attempt.
func WithIdempotencyKey(name string) WriteOption {
	return func(w *write) { w.idempotencyKey = name }
}

// ReadOption changes what a read does.
type ReadOption func(*readOptions)

type readOptions struct {
	stale    bool
	pageSize uint32
	revision uint64
}

func readOptionsOf(options []ReadOption) (o readOptions) {
	for _, option := range options {
		option(&o)
	}
	return o
}

// AtRevision reads the keys as they were just after a revision. That may be any number from
// [History.Oldest] to the latest, whether or not a change has it. Zero is the present, even
// while History.Oldest is zero.
func AtRevision(revision uint64) ReadOption {
	return func(o *readOptions) { o.revision = revision }
}

// Stale answers from whatever the node that is asked has applied. Such a read
// needs no leader and no quorum, and may miss writes that were acknowledged.
func Stale() ReadOption {
	return func(o *readOptions) { o.stale = true }
}

// PageSize fetches a listing at most n entries at a time. An n that is not from 1
// to 10,000 means 10,000.
func PageSize(n int) ReadOption {
	return func(o *readOptions) { o.pageSize = uint32(min(max(n, 0), kvproto.MaxPageEntries)) }
}

// WatchOption changes what [Manager.Watch] does.
type WatchOption func(*watchOptions)

type watchOptions struct {
	after    *uint64
	previous bool
}

// WithPrevious fills in [Event.Previous].
func WithPrevious() WatchOption {
	return func(o *watchOptions) { o.previous = true }
}

// After starts a watch with the first change after a revision, which may come from
// a write, an [Entry], a [Page] or an [Update], on any node or client of the cluster.
func After(revision uint64) WatchOption {
	return func(o *watchOptions) { o.after = &revision }
}
