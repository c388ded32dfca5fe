// Package kv is a replicated key-value store whose keys can be attached to leases.
//
// Import it for the types, options and errors of the [Manager] that a node or a
// client hands out.
//
// A write is acknowledged once a majority has it on disk. A read sees every write
// that was acknowledged before it began, unless it is [Stale]. Keys and values are
// any bytes, within [MaxKeyBytes] and [MaxValueBytes], and keys are ordered
// bytewise.
//
// # Conditions and transactions
//
// [IfRevision] and [IfAbsent] make a put or a delete a compare-and-swap, and
// [WithFence] makes it depend on a lock still being held. A write whose condition
// fails changes nothing. [Manager.Txn] compares, reads and writes many keys at once.
// Transactions that write, and deletes of ranges, are refused while a server of v0.1.0 is a member.
//
// # History
//
// Every change has a revision, and the cluster keeps the recent ones on disk, by its
// [Retention]. [AtRevision] reads the past. So a value that has been replaced or deleted
// stays readable, and in backups, for that long.
//
// The whole history is dropped by a restore or a recovery, and when a lease ends whose keys and
// values would add over 64 MiB to it.
//
// # Watching
//
// [Manager.Watch] yields every change under a prefix, in order, or fails with
// [ErrHistoryGone]. It never leaves a gap. [Manager.Mirror] uses it to keep a copy of
// a prefix in memory.
//
// # Keys on leases
//
// A key that was put [WithLease] is deleted in the transaction that ends the
// lease, so no read sees some of a lease's keys deleted and others left.
//
// Until then the key is there like any other, even in the moment between the
// lease's deadline and its end. What a read finds thus depends on the log alone,
// and never on a clock. A key's presence does not prove that its holder may still
// act: only the holder knows that, from its [lease.Session] or its
// [lease.Lease.TimeLeft].
package kv
