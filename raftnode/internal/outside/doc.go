// Package outside keeps a machine whose state is outside the library, in the program's memory or in
// its database, in step with the library's state. It starts no goroutine and reads no clock, so the
// simulator runs it as a node does.
//
// It stores three things in the library's state, under [rsm.Outside]. They are private to one
// replica, and no digest covers them.
//
//   - The journal has the commands that the machine was given and may not have made durable. Each is
//     written in its own command's transaction.
//   - The image is the output of the machine's Snapshot. A machine in memory always has one. A database
//     has one only from the arrival of a snapshot or a backup until it has been restored.
//   - The header says which image is current, and where the journal begins.
//
// One invariant holds after every commit: the image, or the database if there is no image, followed by
// the journal, has every command that the library's state has. So the Raft log can be truncated as
// for any machine, and a snapshot, a backup or a salvage of the library's state needs no second step
// that a crash could interrupt. [Keeper.Load] finishes whatever is left.
package outside
