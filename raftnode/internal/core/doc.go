// Package core is everything that a replica decides, as a deterministic state machine
// around etcd's Raft.
//
// [Core.Step] takes the time and some events, and returns [Effects]: frames to send, a write
// to sync, jobs for the applier, replies to callers, and when to step it next. The core has
// no goroutine, lock, clock or source of randomness of its own. Like Raft, it reads the log
// through an interface, and it writes nothing. Package replica drives it with real disks,
// sockets and timers.
//
// Each part is a type in a file of its own, and they share one [node]:
//
//   - [outbox] holds this node's proposals, and [forwarder] sends them to the leader.
//   - [leader] packs proposals into entries, keeps the cluster clock, observes the followers'
//     health and transfers leadership. Its [commitNotices] and [readHeartbeats] save messages under load.
//   - [logWriter] batches writes, and holds each message until what it depends on is synced.
//   - [applyQueue] hands committed entries and snapshots to the applier.
//   - [reads] takes linearizable reads through ReadIndex.
//   - [pipeline] decides how many entries and ReadIndex rounds are in flight.
//   - [elections] decides when to campaign.
//   - [pings] measures round trips, and finds the seats that only the leader cannot reach.
//   - [divergence] compares this replica's digests with the others'.
//
// workarounds.go has every place that depends on a detail of etcd's Raft.
//
// A command is applied at most once, with no table of past commands. Its proposer sends it
// to the leader of one named term, who accepts it at most once. Terms never decrease along
// the log. So if the proposer applies an entry of a later term without having seen the
// command, the command can never commit, and it is safe to send again. Only a snapshot
// breaks this reasoning, because it skips entries.
package core
