// Package client uses a cluster from outside it. Import it in a program that
// needs a cluster's members, leases or keys and holds no copy of the log; it
// links no storage engine.
//
// A [Client] hands out the same managers as a node. It follows one server at a
// time, and any server serves every call.
//
// # Observers
//
// With a Name in its [Config], a client is an observer: a member of the cluster
// that is up for as long as it renews a lease. [Client.Session] is that lease, to
// hang keys on. A process that restarts in time resumes it and nobody notices; a
// second process on the name is refused while the first answers, and waits while
// the first's session may be live. [Client.Close] keeps the lease, and
// [Client.Leave] ends it.
//
// # Finding a server
//
// The client passes over a server that is down, hung, waiting to be added,
// removed, without a leader or of another cluster, and leaves its own as soon as
// that becomes one of these. The first server to serve it fixes its cluster.
// From then on it also learns that cluster's other servers, but it never forgets
// its seeds, and resolves them anew in every search. So after any outage it comes
// back by itself, and [Client.Status] says how it is doing meanwhile.
//
// It follows its cluster into a newer epoch, after a restore or a recovery, once
// its own has had no leader for ten election timeouts. Its sessions are then lost.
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
