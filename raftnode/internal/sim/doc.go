// Package sim is the fault simulator. It consists of tests alone.
//
// A seed gives a schedule: a cluster, and a list of calls, membership requests
// and faults. The schedule is played on real nodes from package raftnodetest,
// while other callers hold leases, contend for a lock and watch. Then every fault
// is mended, and the cluster must converge. docs/reliability.md lists what is
// checked.
//
//	go test ./raftnode/internal/sim -schedules 10000 -timeout 0
//	go test ./raftnode/internal/sim -seed 4711 -count 100 -failfast -debug
//
// Raft's timeouts and Go's scheduler are not seeded, so a seed may need many runs
// to fail again. A failure therefore prints the schedule and the nodes' logs.
package sim
