// Package storage keeps one node's data directory: its [Identity], its Raft [Log], and
// the [State] that the log has been applied to. It treats entries, keys and values as
// bytes, and knows none of the services that write them.
//
// This package is a part of the node, and is outside the compatibility promise: its
// API may change in any release. Programs use package raftnode. The stored formats are
// within the promise, so what one release stored opens in every later one.
//
// # Guarantees
//
//   - If [Log.Append], [Log.Reset], [State.Flush], [State.Install], [Store.SetIdentity]
//     or [Store.SetAside] returns nil, its change survives a crash.
//   - [Batch.Commit] does not wait for the disk. A crash may take the state back to an
//     earlier commit, never to part of one, and the log still has the entries after it.
//   - A full or failing disk never causes a panic, an exit or a deadlock. The first
//     failure closes [Store.Failed]. After it, every write returns an error, and the
//     directory stays as a crash would have left it.
//   - A directory that has a seat (a Raft node ID) never opens with that seat and
//     without its data.
//   - [Open] and [Examine] refuse a log that has lost a synced write, before they change
//     any of it. A write that was torn before its sync is not damage. After a loss of
//     power, the loss of the last 200 ms or so of synced writes may go undetected.
//
// The log and the state are each a pebble database. In this package, "the log" is
// Raft's, a WAL is one of pebble's write-ahead logs (a *.log file), and a table is an
// sstable. docs/storage.md describes the files, their formats and the order of writes.
package storage
