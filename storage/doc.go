// Package storage keeps one node's data directory: its [Identity], its Raft
// [Log], and the [State] that the log has been applied to.
//
// It is for package raftnode, which programs import instead. They cannot call its
// functions, which take an internal type, and its types may change in any release.
// The package knows no service: to it, entries, keys and values are bytes.
//
// # Promises
//
//   - What [Log.Append], [Log.Reset], [State.Flush], [State.Install],
//     [Store.SetIdentity] or [Store.SetAside] acknowledged survives a crash.
//   - [Batch.Commit] waits for no disk. A crash takes the state back to an
//     earlier commit, whole, and the log still reaches back that far.
//   - A full or failing disk never panics, exits or hangs the process. The
//     first fault closes [Store.Failed], and from then on nothing is
//     acknowledged and the directory is left as a crash would have left it.
//   - A directory that held a seat never opens blank in that seat.
//   - [Open] and [Examine] refuse a log that has lost a synced write, before they
//     change any of it. A write that was torn before its sync is no damage. Only a
//     loss of power leaves a window: the last 200 ms or so of writes.
//
// docs/storage.md describes the files, their formats and the order of writes.
package storage
