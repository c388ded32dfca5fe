// Package raftnode runs one server of a cluster inside a program. Import it in
// a service whose instances hold the cluster's log. It is the package to start from.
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
// # Your own state machine
//
// To replicate a program's own state, give the Config a [Machine]. Its Apply
// changes an ordered map through a [Tx]; [Node.Propose] and [Node.Read] then work
// on any node. For those who know hashicorp/raft and serf:
//
//   - FSM.Apply is [Machine]'s Apply. There is no Snapshot or Restore, no store
//     or transport to set up, and no bootstrap call: see [Config.Founders].
//   - Raft.Apply is [Node.Propose], which forwards to the leader by itself and
//     does not fail when the leader changes.
//   - VerifyLeader or Barrier before a read is [Node.Read].
//   - LeaderCh is [MachineLeader].
//   - AddVoter and RemoveServer are operations of [Node.Members].
//   - A serf agent is an observer, from package client. In place of its failure
//     event, [Tx.Attach] what it holds to its lease, and take that back in
//     [MachineLeaseHolder].
//
// The program in examples/scheduler uses all of these.
//
// # Promises
//
//   - A write that was acknowledged is on the disks of a majority, and every
//     read that starts later sees it, unless that read asked to be stale.
//   - A write is applied at most once, whatever happens to the leader. One that
//     fails matches [ErrNotApplied] or [ErrOutcomeUnknown].
//   - One Config is right for the first start, a join, a restart and a wiped
//     disk. A blank disk never votes in an old seat.
//   - Replicas compare the effects of every command. One that differs from the
//     majority stops, with [ErrDiverged].
//   - A node never exits the process. One that cannot go on releases its port
//     and directory, closes [Node.Done] and explains in [Node.Err].
//
// Package client offers the same calls from outside the cluster, and package
// raftnodetest runs a whole cluster inside a test.
package raftnode
