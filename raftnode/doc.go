// Package raftnode runs one server of a Raft cluster inside a program. Import it in a
// service whose instances store the cluster's log. New users should start here.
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
// To replicate a program's own state, set [Config.Machine]. The machine's Apply changes an
// ordered map through a [Tx]; [Node.Propose] and [Node.Read] then work on any node. If you
// know hashicorp/raft and serf:
//
//   - FSM.Apply is [Machine]'s Apply. There is no Snapshot or Restore, no store
//     or transport to set up, and no bootstrap call: see [Config.Founders].
//   - Raft.Apply is [Node.Propose], which forwards to the leader by itself and
//     does not fail when the leader changes.
//   - VerifyLeader or Barrier before a read is [Node.Read].
//   - LeaderCh is [MachineLeader].
//   - AddVoter and RemoveServer are operations of [Node.Members].
//   - A serf agent is an observer, from package client. Instead of handling a
//     failure event, use [Tx.Attach] to tie its resources to its lease, and release
//     them in [MachineLeaseHolder]'s LeaseEnded.
//
// The program in examples/scheduler uses all of these.
//
// # Promises
//
//   - A write that was acknowledged is on the disks of a majority, and every
//     read that starts later sees it, unless that read asked to be stale.
//   - A write is applied at most once, whatever happens to the leader. One that
//     fails matches [ErrNotApplied] or [ErrOutcomeUnknown].
//   - The same Config works for the first start, a join, a restart and a wiped
//     disk. A node whose disk was wiped never votes under its old Raft ID.
//   - Replicas compare the effects of every command. One that differs from the
//     majority stops, with [ErrDiverged].
//   - A node never exits the process. One that cannot continue releases its port
//     and directory, closes [Node.Done] and reports the reason in [Node.Err].
//
// Package client offers the same calls from outside the cluster, and package
// raftnodetest runs a whole cluster inside a test.
package raftnode
