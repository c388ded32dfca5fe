// Package raftnode runs one server of a cluster inside a program. It is the
// package to start from.
//
// [Start] takes a [Config] and returns a [Node], whose [Node.Members],
// [Node.Leases] and [Node.KV] work the same on every node, leader or not:
//
//	node, err := raftnode.Start(ctx, raftnode.Config{Dir: "/var/lib/app"})
//	if err != nil {
//		return err
//	}
//	defer node.Close()
//	_, err = node.KV().Put(ctx, "greeting", []byte("hello"))
//
// # Promises
//
//   - A write that was acknowledged is on the disks of a majority, and every
//     read that starts later sees it, unless that read asked to be stale.
//   - A write is applied at most once, whatever happens to the leader. One that
//     fails matches [ErrNotApplied] or [ErrOutcomeUnknown].
//   - One Config is right for the first start, a join, a restart and a wiped
//     disk. A blank disk never votes in an old seat.
//   - A node never exits the process. One that cannot go on releases its port
//     and directory, closes [Node.Done] and explains in [Node.Err].
//
// Package client offers the same calls from outside the cluster, and package
// raftnodetest runs a whole cluster inside a test.
package raftnode
