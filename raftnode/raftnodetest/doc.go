// Package raftnodetest runs a cluster of real nodes inside a test, on fake time,
// a network in memory and disks that can crash. Import it from the tests of a
// program that embeds package raftnode.
//
//	func TestSurvivesLosingTheLeader(t *testing.T) {
//		raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
//			c.Found("a", "b", "c")
//			c.Crash(c.Leader())
//			_, err := c.Node(c.Leader()).KV().Put(t.Context(), "k", []byte("v"))
//			if err != nil {
//				t.Fatal(err)
//			}
//		})
//	}
//
// The test runs in a [testing/synctest] bubble: time.Sleep, timers and deadlines cost no real time,
// and the clock moves only when every goroutine is waiting. Election timeouts are random, so which
// node wins may differ between runs. The nodes' logs are shown if the test fails. Under the race
// detector, GOMAXPROCS is 1 while such a test runs, because Go's detector can crash when two
// threads fire a bubble's timers at once. It still finds races.
//
// A cluster is made of hosts, each with a disk and an address, on which a node
// may be running. A node is named after its host unless its Config is changed.
//
// # Testing a machine
//
// [Cluster.UseMachine] gives each node a new [raftnode.Machine] at every start. The
// machine's own timers and tickers use the fake clock too. If Apply is not deterministic,
// or depends on the machine's in-memory fields, the test fails and shows the command and
// what each replica did: see [Run] and [Cluster.CompareStates]. The test also fails if a
// machine stops its node, unless the test calls [Cluster.Stopped].
//
// For table tests, [NewState] runs a machine with no cluster at all.
package raftnodetest
