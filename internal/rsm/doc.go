// Package rsm (replicated state machine) defines the interfaces between the replicated log
// and the services that run on it.
//
// Membership, leases, the key-value store and the user's machine are each a [Service]. The
// replica does not depend on any particular one. It gives a service its commands in log
// order, inside a [Tx] that is confined to that service's keys. A service may also
// implement [Leader], [Watcher], [Warmer] or [Committer], whose comments say when they are
// called.
//
// In the other direction, each service has a Manager, its public API. A Manager is written
// against [Conn], which both the local replica and the remote client implement.
//
// An index identifies a Raft log entry, which can hold many commands. A position is one
// command's sequence number.
//
// The package links neither Raft, pebble nor gRPC, and does no I/O of its own.
package rsm
