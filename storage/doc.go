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
// sstable. docs/storage.md describes the files and their formats.
//
// # Order of writes
//
// Writes to the two databases are not ordered with respect to each other, so each change is
// arranged to survive a crash at any step. The disk ID is a random ID that changes whenever the
// log and the state are replaced.
//
//   - The first open writes IDENTITY without a seat, and then creates the databases. Missing
//     databases are created for as long as there is no seat.
//   - A new identity is written to IDENTITY.new, synced and renamed, and the directory is synced.
//   - An append is one synced batch: the entries, the removal of an overwritten suffix, the hard
//     state and the write's number. SYNCED is written next and not synced, so it may be behind.
//   - A WAL's records are synced before its trailer is written, so a trailer proves that they were.
//   - An apply is one batch of keys and the applied record, not synced. The log replays what a crash
//     loses. Past 16 MiB of writes, part of an entry is committed under the previous entry's index,
//     and the Cursor counts the commands that a replay must skip.
//   - A truncation flushes the state, if that is not durable so far, and then drops the log's prefix.
//   - A snapshot's tables are verified and synced in staging/, and swapped in at one step. Then the
//     log is reset. After a crash, a log that lacks the state's last entry is reset to it.
//   - Setting aside copies IDENTITY into current/, writes the new IDENTITY, and renames current/.
//     After a crash, a current/ whose IDENTITY has another disk ID is renamed.
//   - A restore builds a whole directory in quorate-restoring/, writes IDENTITY with epoch-pending,
//     and moves current/ up. After a crash it is finished if IDENTITY exists, and otherwise deleted.
//   - A recovery writes IDENTITY, with the new epoch and epoch-pending.
//   - A salvage builds a whole directory in quorate-restoring/, sets current/ aside, and moves the new
//     one up. After a crash it is finished if IDENTITY is the new one, and otherwise deleted.
//   - The next start begins the epoch. It applies the whole log, resets the roster and the counters in
//     one batch, flushes, resets the log, and writes IDENTITY with the new seat. While epoch-pending
//     is set, all of that is done again.
//
// At open, the commit index is raised to the applied index, and the term to the state's term, which
// clears the vote. A commit index past the end of the log is lowered before it is stored, to cover only
// entries that are known to be committed.
//
// # Testing
//
// Tests inject faults by wrapping [OSFS].
//
//	go test ./storage                            # a crash at each file operation, damage at each byte
//	go test ./storage -soak                      # more seeds, and a fault at every operation
//	go test ./raftnode -run CrashDuring -soak    # a crash at each file operation of a restore
package storage
