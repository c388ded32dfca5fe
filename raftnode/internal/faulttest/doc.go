// Package sim is the fault simulator. It consists of tests alone.
//
// A seed determines a schedule: a cluster, and a list of calls, membership requests and
// faults. The schedule is run on real nodes from package raftnodetest, while other callers
// hold leases, contend for a lock and watch. Then every fault is removed, and the cluster
// must converge. Some checks use the callers' results, and others the nodes' trace events.
// docs/reliability.md lists them.
//
//	go test ./raftnode/internal/sim -schedules 10000 -timeout 0
//	go test ./raftnode/internal/sim -seed 4711 -count 100 -failfast -debug
//
// Raft's timeouts and Go's scheduler are not seeded, so a seed may need many runs
// to fail again. A failure therefore prints the schedule and the nodes' logs.
package faulttest
