// Package faulttest runs whole nodes under random faults. It consists of tests alone.
//
// It covers what the simulator, package sim, replaces with models or leaves out: pebble, gRPC, the
// goroutines that drive the state machines, the client and observers. Raft's own invariants are
// left to the simulator. The checks here use what callers are told, what a program's machine sees,
// and how nodes start and stop.
//
// A seed determines a schedule: a cluster, and a list of calls, membership requests and faults. The
// schedule is run on fake time, on real nodes from package raftnodetest, while other callers hold
// leases, contend for a lock and watch. Then every fault is removed, and the cluster must converge.
//
//	go test ./raftnode/internal/faulttest -v -schedules 10000 -timeout 0
//	go test ./raftnode/internal/faulttest -seed 4711 -count 100 -failfast -debug
//
// Raft's timeouts and Go's scheduler are not seeded, so a seed may need many runs
// to fail again. A failure therefore prints the schedule and the nodes' logs.
package faulttest
