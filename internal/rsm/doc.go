// Package rsm is the seam between the replicated log and what runs on it.
//
// Membership, leases and keys are each a [Service]. The Raft loop knows none
// of them by name: it hands a service its commands in log order, inside a [Tx]
// confined to that service's key space, and runs its optional parts ([Leader],
// [Watcher], [Warmer], [Committer]) at the moments their comments describe.
//
// In the other direction, each service's Manager is written once against
// [Conn], which both the local replica and the remote client implement.
//
// The package links neither Raft, pebble nor gRPC, and does no I/O of its own.
package rsm
