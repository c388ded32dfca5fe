// Package sim is the deterministic simulator. It consists of tests alone.
//
// It runs the real state machines of a cluster on one thread: the replica's core and applier, the
// services, enrollment, sessions and locks, and the managers that programs call. The disks, the
// network, the clocks and the code that would drive all those with goroutines are models. A seed
// decides everything, so it gives the same trace on any machine. docs/simulator.md says what is
// modelled and checked, and how to work with a failure.
//
//	go test ./raftnode/internal/sim -run Promises -v -for 1m        # search
//	go test ./raftnode/internal/sim -run Promises -v -seed 4711     # print one run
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
