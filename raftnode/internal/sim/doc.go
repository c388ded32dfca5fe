// Package sim is the deterministic simulator. It consists of tests alone.
//
// It runs the real state machines of a cluster on one thread: the replica's core and applier, the
// services, enrollment, sessions and locks, and the managers that programs call. The disks, the
// network, the clocks and the code that would drive all those with goroutines are models. A seed
// decides everything, so it gives the same trace on any machine. docs/simulator.md says what is
// modelled and checked, and how to work with a failure.
//
//	go test ./raftnode/internal/sim -v -run Promises -for 10m      # search
//	go test ./raftnode/internal/sim -run Promises -seed 4711       # replay one seed
//
// The files, without their suffix _test.go:
//
//	story, draw, mix, dice      a story is one run's settings and steps; a seed draws one
//	world, agenda, clock        the event loop and time
//	host, process, enroller     a machine, and a node's life on it
//	replica, applier, snapshot  the driver of a core and an applier
//	directory, logfiles, state  the disk
//	network, mesh               routes, requests and streams
//	faults                      what each kind of fault does
//	caller                      a program's connection to the cluster
//	keys, leases, locks,
//	ledger, operator            what the programs do
//	raftcheck, commandcheck,
//	membercheck, model          the invariants, which are checked as things happen
//	liveness                    the end of a run
//	narrator, milestones        the trace, and the situations that a run has reached
//	shrink                      from a failure to a short story
//
// To stay deterministic, code here must not use the system's clock, a goroutine, floating point,
// the order of a map, or any randomness but dice.
package sim
