// Package lease has leases and sessions, which bound how long keys and locks outlive their holder.
//
// A lease is granted for a TTL, and ends unless it is renewed in time. Keys and other references
// can be attached to it, and are deleted in the transaction that ends the lease. Import this
// package for the types and errors of the [Manager] that a node or a client hands out.
//
// # The promise
//
// Unless it is revoked, a lease never ends while [Lease.TimeLeft] is above zero, or its [Session]
// is live. Both treat the time for which the holder's host was suspended as time that has
// passed. A lease ends promptly after its TTL has run out, and exactly once.
//
// Deadlines are kept in the cluster clock, which never runs faster than real
// time, and stops while the cluster cannot commit. So a failover or a
// restart neither resets a lease nor expires one.
//
// # Overdue leases
//
// Between its deadline and the entry that ends it, normally some tens of
// milliseconds, a lease is overdue. It can no longer be renewed and nothing can
// be attached to it, but what is attached to it is still there. When leases expire
// faster than they can be ended, grants are slowed until the backlog has shrunk.
//
// # Many at once
//
// Concurrent calls share log entries automatically. A caller with thousands
// of leases is faster still with [Manager.GrantMany],
// [Manager.RenewMany] and [Manager.RevokeMany], which take any number and give an
// [Outcome] for each.
//
// # Limits
//
// A TTL lies between [MinTTL] and [MaxTTL], and is rounded up to a whole millisecond. A lease holds
// at most [MaxAttachments] references, and a cluster at most [MaxLeases] leases. Each lease costs
// every replica about 25 bytes of heap.
package lease
