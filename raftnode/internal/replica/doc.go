// Package replica drives one seat's copy of the replicated log. Package core makes the decisions
// and package apply runs the services. This package gives them disks, sockets and timers, and gives
// callers blocking methods. It knows no service by name.
//
// [Replica.Run] owns five goroutines, and one more for each snapshot being sent:
//
//   - The loop steps the core and dispatches its effects. It never waits for a write, a service or
//     the network, so none of them delays a heartbeat. It reads the disk only for entries that are
//     too old to be in memory.
//   - The writer syncs the log.
//   - The applier does the core's jobs.
//   - The truncator deletes the front of the log.
//   - The leader's goroutine runs the Lead of the user's machine, one term at a time.
//
// All of them, and all callers, reach the core only by sending the loop an event.
package replica
