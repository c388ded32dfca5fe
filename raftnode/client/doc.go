// Package client uses a cluster from outside it. Import it in a program that needs a cluster's
// members, leases or keys and holds no copy of the log; it links no storage engine.
//
// A [Client] has the same managers as a node. It is connected to one server at a time, and any
// server can serve every call.
//
// # Observers
//
// With a Name in its [Config], a client is an observer: a member of the cluster that is up for as
// long as it renews a lease. [Client.Session] returns that lease, to which keys can be attached. A
// process that restarts within the TTL resumes the lease, and watchers see no change. A second
// process with the same name is refused while the first answers, and otherwise waits until the
// first's session cannot be live. [Client.Close] keeps the lease, and [Client.Leave] revokes it.
//
// # Finding a server
//
// The client skips a server that is down, hung, waiting to be added, removed, without a leader or
// in another cluster. It leaves its current server as soon as one of these becomes true of it. The
// first server that serves the client determines the client's cluster. The client then learns that
// cluster's other servers. It also keeps its seeds, and resolves them again in every search. So it
// reconnects by itself after any outage, and [Client.Status] reports its progress meanwhile.
//
// A restore or a recovery starts a new epoch of the cluster. The client moves to a newer epoch once
// its own has had no leader for ten election timeouts. Its sessions are then lost.
//
// A call waits for a server for as long as its context allows. If the context ends first, the error
// says what is wrong with each server that was tried. A stale read does not wait for a leader: it
// uses any server that has a copy of the state.
//
// # Timeouts under load
//
// The more clients a server has, the longer its observers wait for it. Here a TTL over 10 s counts as 10 s.
//
//   - A server sends each client beacons, which say whether it can serve. Their interval is 10 ms times the
//     number of its clients: at least half an election timeout, and at most half the TTL. A busy server sends
//     one early only if the roster has a new address.
//   - An observer leaves a server that has not answered a renewal within that interval, or within three election
//     timeouts if that is longer.
//   - A slow server that has just accepted the observer, or answered another client, gets a grace period of
//     3 ms for each client, up to nine tenths of the TTL. Its observers may miss a probe meanwhile.
//   - The observers of a server that dies or is removed reconnect about 1 ms apart, within three fifths of the
//     TTL. Those whose leases expire first go first. They wait on one server for 1 ms for each of them, up to
//     half the TTL, before they dial another as well.
//   - A graceful shutdown takes 3 ms to move each, up to 20 s or half the time that Shutdown is given, and serves
//     the rest meanwhile.
//
// # Writes apply once
//
// If the answer to a write is lost, the client sends the write again, to the next server. It
// attaches an idempotency key, so the write is applied at most once. The error of a write matches
// exactly one of [ErrNotApplied] and [ErrOutcomeUnknown], which covers all the attempts together.
package client
