// Package sim is the deterministic simulator. It consists of tests alone.
//
// It runs the real state machines of a cluster on one thread: the replica's core and applier, the
// services, enrollment, sessions and locks, and the managers that programs call. The disks, the
// network, the clocks and the code that would drive all those with goroutines are models. A seed
// decides everything, so it gives the same trace on any machine. docs/simulator.md says how to
// work with a failure.
//
//	go test ./raftnode/internal/sim -run Promises -v -for 1m        # search
//	go test ./raftnode/internal/sim -run Promises -v -seed 4711     # print one run
//
// # What is real
//
// The real code is the core, with etcd's Raft; the applier; membership, leases, keys and a machine's
// transactions; the journal and snapshots of outside state; founding, joining and the handshake; the log's
// metadata, its recovery and its audit for damage; and sessions, locks, watches and the managers.
//
// Other tests cover pebble, gRPC, TLS and the remote client; restores and epochs; copied or rolled-back
// directories; observers, Authorize, divergence, limits and overload; and etcd's API.
//
// Callers are never cut off from the hosts. The wall clock does not jump, and a disk's only error is being
// full. No majority stays slow for good. Hosts share one list of seeds. Two nodes under one name lose no disk.
// A node of an older protocol is today's code with a lower number.
//
// # Faults
//
// A seed draws a story. It then decides each message's delay, each write's and transaction's duration, how late
// each timer is, and what a power cut keeps. faults_test.go lists every kind of fault, and caller_test.go every
// kind of call.
//
//   - A process is killed, shut down or paused, or its applier stalls. One host or all lose power.
//   - A disk is slow, hung, full or lost, or damages synced data. A power cut keeps the first few writes that
//     were not synced, and may tear the next. Any end of a process takes the state back to some commit since
//     its last flush.
//   - The network is cut in one direction or both, where messages are held, dropped or refused. It is slow,
//     narrow or reset, or drops large packets. Messages are lost, repeated, reordered or delivered again much
//     later, or those of one kind are dropped or held back.
//   - Outside state goes back to some command since its last sync, or outlasts its data directory. Snapshot or
//     Persist fails, or Restore stops halfway.
//   - Addresses move or are swapped. A second node starts under a member's name. Names change case, and
//     founders have an older protocol.
//   - Each host and caller has its own clock, up to 1% fast.
//
// Each story uses only a few kinds of fault and call, and some of its settings are extreme, since a little of
// everything finds little. Many steps wait for a moment, such as "it commits a change of members", and strike
// the host that reaches it.
//
// # Safety
//
// These are checked as they happen. The checks of Raft rest on what the model disks have synced and on the
// messages sent, not on what the nodes believe.
//
//   - A term has one election, counting restarts, won by a quorum. Logs match, leaders have every committed
//     entry, and an entry commits only once a quorum has synced it.
//   - No Raft message leaves a node before what it depends on is durable. Damage is found, and a crash is never
//     taken for it.
//   - States are equal at equal indexes. Each command's result is that of a plain sequential model of keys,
//     transactions, leases and a machine.
//   - Reads are linearizable: each sees the model's state at or after the commit index when it began. Watches
//     leave no gap. A past revision, and every page of a listing, read as they were until they are trimmed.
//   - A command is applied at most once, and its caller is never told a false outcome.
//   - The cluster clock runs no faster than a real one. No holder's deadline, by its own clock, is later than
//     its lease can expire, and a lock has one live holder.
//   - There is one cluster. A seat belongs to one disk, a name keeps its UUID, and voters change only through a
//     joint configuration that live seats can commit. An operation is done only when its request is met.
//   - A member whose disk has hung for two election timeouts, or longer if timers are late, is not reported
//     healthy. No node stops, campaigns or sets its data aside without a reason.
//
// # Liveness
//
// Liveness is checked when the steps are over. Half of the runs repair only a majority of the voters and the
// links between them, and every other fault stays for good. The rest repair everything. The bounds are in
// election timeouts, and start again whenever more has to be repaired.
//
//   - Within 15, a write succeeds. A search also fails if that takes over 5 in more than 2% of its runs.
//   - Within 15 more, every lease that is not being renewed has expired.
//   - Within 40, a change of members ends: to the repaired hosts alone, or else to whatever was last asked for.
//   - Within 40, each repaired member serves a write and a read, and answers every call that it has taken.
//   - Within 15, if the story used them, a new lease expires, and the lock passes from one waiter to the next.
//   - Within 15, if the story set a short retention, no history is left.
//   - Within 15, in some stories that preferred a leader, a newly preferred member leads, and stays. Moved away,
//     leadership returns within 30, and not before its hold-down.
//
// These are excused:
//
//   - The run ends if lost disks leave no quorum, or if a wiped founder that has no seeds, and that nobody could
//     reach, founds again. A search fails if either exceeds 2% of its runs.
//   - Raft takes up a configuration when it applies it, so a voter that is behind may need a majority of its
//     older one repaired too. A leader is repaired if no voter that it reaches is to stay.
//   - Some faults do not stay: the loss or delay of one kind of message on a stream, the worst of the latencies,
//     and a delay of over a fifth of an election timeout.
//   - Where the manual calls for an operator, the run acts as one. It gives seeds to a wiped founder that has
//     moved or was removed, cancels a Replace(x, x) for which no disk comes, and wipes a successor that such a
//     cancellation has dropped.
//
// # The code
//
// The files, without their suffix _test.go:
//
//	story, draw, mix, dice        a story is one run's settings and steps; a seed draws one
//	world, agenda, clock          the event loop and time
//	host, process, enroller       a host, and a node's life on it
//	replica, applier, snapshot    the driver of a core and an applier
//	directory, logfiles, state    the disk
//	network, mesh, redeliver      routes, requests and streams
//	faults, losses                the table of faults, and what each does
//	caller, conn                  the table of calls, and a program's connection to the cluster
//	keys, leases, locks,
//	ledger, operator              what the programs do
//	*check, model                 the invariants
//	liveness                      the end of a run
//	narrator, milestones          the trace, and the situations that a run has reached
//	shrink                        from a failure to a short story
//	sim, stories, determinism     the tests
//
// An invariant is checked in whichever of these the models call at the right time:
//
//	raftChecker.sending      a core sends a frame
//	raftChecker.stepped      a core has been stepped
//	raftChecker.synced       a write to a log becomes durable
//	commandChecker.applied   an applier has run a command
//	commandChecker.stored    an applier has committed a transaction, or installed a snapshot
//	commandChecker.answered  a core answers a proposal
//	memberChecker.storing    an identity becomes durable
//	memberChecker.published  a leader publishes the seats' health
//
// To stay deterministic, code here must not use the system's clock, a goroutine, floating point,
// the order of a map, or any randomness but dice.
package sim
