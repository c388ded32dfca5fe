// Package quorate is the front page of a library that keeps a Raft cluster's
// membership correct through joins, lost nodes, replacements and cancelled changes, and
// expires leases by the million without slowing a write. It has no code.
//
// # A node
//
// A service embeds a node from package [raftnode]. Every instance can have the
// same configuration, for its first start, a restart, and after losing its disk:
//
//	node, err := raftnode.Start(ctx, raftnode.Config{
//		Name: host, Dir: "/var/lib/app", Listen: ":7400", Advertise: host + ".app:7400",
//		Seeds: []string{"app:7400"}, Founders: []string{"app-0", "app-1", "app-2"},
//		TLS: creds, // From package auth.
//	})
//	if err != nil {
//		return err
//	}
//	defer node.Close()
//	err = node.Ready(ctx)
//
// # Members
//
// An operation of package [membership] says what the cluster should look like,
// and the leader gets it there in safe steps. It can be sent from any node,
// repeated, superseded or cancelled. While it is blocked, its status says why:
//
//	op, err := node.Members().Replace(ctx, "app-1", "app-3", membership.WithKey("ticket-4711"))
//	if err != nil {
//		return err
//	}
//	err = op.Wait(ctx)
//
// # Leases and keys
//
// A [lease] ends unless it is renewed. The keys of package [kv] that are attached
// to it are then deleted:
//
//	l, err := node.Leases().Grant(ctx, 10*time.Second)
//	if err != nil {
//		return err
//	}
//	_, err = node.KV().Put(ctx, "svc/web/"+host, []byte(addr), kv.WithLease(l.ID))
//
// Keys also have transactions, watches and a history that trims itself.
// A session keeps a lease renewed and says when its holder must stop acting.
// Package [lock] builds fair mutexes and elections on it, with fencing tokens.
//
// # Your own state
//
// A [raftnode.Machine] needs one method, Apply, which changes an ordered map in a
// transaction. The cluster replicates it, and writes its snapshots and backups:
//
//	result, err := node.Propose(ctx, command) // On any node.
//	err = node.Read(ctx, func(v raftnode.View) error { … })
//
// Node.Watch follows that map's changes. With raftnode.InMemory or raftnode.InDatabase
// the state stays in the program's memory or its own database, as an FSM of
// hashicorp/raft does.
//
// # When disks are lost
//
// A node that has lost its disk just starts again. For the loss of a majority,
// Node.Backup streams the state while the cluster runs, raftnode.Restore makes a node
// from a backup, and raftnode.Recover restarts the cluster from one surviving node.
// Clients reconnect to the restored or recovered cluster by themselves.
//
// # From outside, and in tests
//
// Package [client] gives a program that is not a member the same three managers,
// and the command in raftnode/cmd/quorate gives them to an operator. With a name,
// a client is an observer: a member with no log, which is up while it renews a
// lease. Package [raftnodetest] runs real nodes in a test, on fake time, with a
// network that can be cut and disks that can crash.
//
// Package [admin] has a status page, probes and Prometheus metrics to mount.
// Package [auth] has the credentials for mutual TLS, and the roles. Package [etcdapi] serves
// etcd's v3 API, and package [statefulset] makes the members follow a Kubernetes StatefulSet.
//
// # Compatibility
//
// A program that follows the documentation keeps working. A release breaks one only
// where users gain by it, and the changelog then gives the upgrade step. No code is
// kept only for old programs. Stored data always opens whole.
//
// Any release may add to the API, so:
//
//   - Name the fields in a struct's literal, since it may gain more.
//   - Give a switch on a state, role, action or type of event a default.
//   - Match errors with errors.Is and errors.As. Their wording may change, as may any
//     text that is for people.
//
// The interfaces that a program implements, such as [raftnode.Machine], never gain a
// method.
//
// The packages storage, transport (apart from transport/auth), membersvc, leasesvc and
// kvsvc are the node's parts. Programs do not import them, and any release may change them.
//
// [raftnode]: https://pkg.go.dev/github.com/quorate/quorate/raftnode
// [raftnode.Machine]: https://pkg.go.dev/github.com/quorate/quorate/raftnode#Machine
// [membership]: https://pkg.go.dev/github.com/quorate/quorate/membership
// [lease]: https://pkg.go.dev/github.com/quorate/quorate/lease
// [kv]: https://pkg.go.dev/github.com/quorate/quorate/lease/kv
// [lock]: https://pkg.go.dev/github.com/quorate/quorate/lease/lock
// [auth]: https://pkg.go.dev/github.com/quorate/quorate/transport/auth
// [admin]: https://pkg.go.dev/github.com/quorate/quorate/raftnode/admin
// [etcdapi]: https://pkg.go.dev/github.com/quorate/quorate/raftnode/etcdapi
// [statefulset]: https://pkg.go.dev/github.com/quorate/quorate/raftnode/statefulset
// [client]: https://pkg.go.dev/github.com/quorate/quorate/raftnode/client
// [raftnodetest]: https://pkg.go.dev/github.com/quorate/quorate/raftnode/raftnodetest
package quorate
