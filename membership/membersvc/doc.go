// Package membersvc is the replicated side of package membership. It is a part of the node and is
// outside the compatibility promise: programs use a [membership.Manager].
//
// docs/architecture.md follows a replacement through the code. An observer goes through these steps:
//
//  1. The client proposes a join. Apply grants or renews a lease, attaches the name to it, and stores one
//     record (observer.go). Observers are stored apart from the servers, so the planner never sees them.
//  2. A session renews that lease, on condition that the process still holds its name
//     (raftnode/client/holder.go).
//  3. If another process claims the name, the holder is probed through a watch that it keeps open.
//  4. After a server's shutdown or removal, Apply extends the lease if it is overdue (observer_grace.go).
//  5. A server that has too many observers asks some to move, in their beacons (raftnode/internal/balance).
//  6. The transaction that ends the lease marks the observer down. The leader prunes it later (pruner.go).
package membersvc
