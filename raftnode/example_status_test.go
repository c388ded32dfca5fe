package raftnode_test

import (
	"fmt"

	"github.com/quorate/quorate/raftnode"
)

// A program reports what "quorate status" would: the verdict, what to do, and where writes spend their time.
func ExampleNode_Status() {
	var node *raftnode.Node // From Start.
	status := node.Status()
	fmt.Println(status.Verdict, status.Remedies)
	for _, latency := range status.Latencies {
		fmt.Printf("%s %s: p99 %g s\n", latency.Stage, latency.Of, latency.P99Seconds)
	}
}
