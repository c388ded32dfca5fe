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
// that a crash could interrupt. [Keeper.Load] finishes whatever is left:
//
//   - A command goes to the machine, and then to the journal. After a crash the machine gets the journal's
//     commands past its position, and skips the log's up to it. A position that is in neither is refused.
//   - A machine in memory is trimmed by adding the new image's tables. One batch then names it in the header,
//     and deletes the old image and the commands that the new one has. An image that the header does not
//     name is deleted.
//   - A database is trimmed by Sync, and then by deleting the commands up to its position.
//   - A snapshot or a backup is installed with its image. Restore and Sync follow, and the image is
//     deleted. For as long as a database has an image, Restore runs again.
package outside
