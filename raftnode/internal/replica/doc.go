// Package replica runs one seat's copy of the replicated log, and the services
// on it. It knows no service by name.
//
// Five goroutines share the work, all owned by [Replica.Run]:
//
//   - The loop owns Raft. It never waits for a write, a service or the network,
//     so none of them delays a heartbeat. It reads the disk only for entries
//     that are too old to be in memory.
//   - The writer appends to the log. What queues up during one fsync shares
//     the next.
//   - The applier runs committed entries through the services, many to a
//     transaction, and installs snapshots.
//   - The trimmer cuts the front of the log.
//   - The leader's goroutine runs the services' Lead, one term at a time.
//
// The others may wait for the loop; the loop hands them work through queues
// that Raft's own flow control keeps short.
//
// A command is applied exactly once, with no table of what was applied. Its
// proposer sends it to the leader of a named term, who takes it at most once.
// Terms never fall along the log, so when the proposer applies a later term
// without having met the command, the command is lost for good and can be sent
// again. Only a snapshot breaks that reasoning, by skipping entries.
package replica
