// Package client uses a cluster from outside it. Import it in a program that
// needs a cluster's members, leases or keys and holds no copy of the log; it
// links no storage engine.
//
// A [Client] hands out the same managers as a node. It follows one server at a
// time, and any server serves every call.
//
// # Finding a server
//
// The client passes over a server that is down, hung, waiting to be added,
// removed, without a leader or of another cluster, and leaves its own as soon as
// that becomes one of these. The first server to serve it fixes its cluster and
// epoch for good. From then on it also learns that cluster's other servers, but
// it never forgets its seeds, and resolves them anew in every search. So after
// any outage it comes back by itself.
//
// A call waits for a server for as long as its context allows. If the context
// ends first, the error says what is wrong with each server that was tried. A
// stale read does not wait for a leader: any server with a copy of the state
// will do.
//
// # Writes apply once
//
// A write whose answer was lost is sent again, to whichever server is next,
// under an idempotency key that the client makes up. The error of a write
// matches exactly one of [ErrNotApplied] and [ErrOutcomeUnknown], and speaks for
// all the attempts together.
package client
