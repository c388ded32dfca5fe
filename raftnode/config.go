package raftnode

import (
	"context"
	"log/slog"
	"net"
	"time"

	"github.com/quorate/quorate/raftnode/internal/env"
	"github.com/quorate/quorate/transport/auth"
)

// Config describes a node. Only Dir is required: with nothing else, the node is
// a cluster of one on loopback.
//
// Use the same Config for every start of a node: the first, a restart, and the one after
// its disk was lost. The node works out whether to found a new cluster, join one or resume.
type Config struct {
	// Dir is the data directory. It is created if need be. A path that looks
	// like a mistake is refused: one with a control character, a space at either
	// end, a leading ~ or quotation mark, or a variable that was not expanded.
	Dir string

	// Name is how people and operations refer to the member. Names that differ only in
	// letter case or Unicode form are the same name. A node that is restarted under another
	// name is renamed. The default is the name that was last used with Dir, or else the
	// hostname.
	Name string

	// ID sets the member's UUID, for hosts that already have one. By default a UUID is
	// generated when the member first joins, and a node that later joins under the same
	// name inherits it.
	ID string

	// Listen is the HOST:PORT on which the node serves peers and clients. The default is
	// Advertise's port or, if Advertise is empty, a free port on loopback.
	Listen string

	// Advertise is the HOST:PORT at which others reach the node. The default
	// is where it listens, which must then not be a wildcard. It may differ
	// from one start to the next.
	Advertise string

	// Seeds are addresses at which to look for the cluster. A DNS name may resolve to many
	// nodes, and is resolved again for every search. The default port is 7400.
	Seeds []string

	// Founders names the first voters. They found (bootstrap) a cluster once all of them
	// are running with empty directories and the same list, and every seed has answered
	// that it knows of no cluster. Once a cluster exists, Founders is ignored. Until
	// then, [Start] refuses an element that is evidently a whole list, such as "a b c".
	//
	// A node that has Seeds and is not a founder never founds a cluster. It joins one as
	// soon as its name has been added there. A node with neither Seeds nor Founders founds
	// a cluster of its own.
	//
	// If an existing cluster that has a member with this name and address connects to a
	// founder, the founder joins that cluster instead. A node with a fixed address that
	// would found a cluster alone first waits for such a connection, for two seconds by
	// default. See [ErrSecondCluster].
	Founders []string

	// Cluster is the cluster's name, which is compared without regard to case. If it is
	// set, the node refuses a directory, and ignores a seed, that belongs to a cluster with
	// another name. Founders that leave it empty name the cluster "quorate".
	Cluster string

	// ClusterID restricts the node to the cluster with this UUID, which [Status] shows, and
	// stops it from founding any. Set it once the cluster exists. Then a second cluster
	// cannot start, even if every disk is lost at once.
	ClusterID string

	// Machine, if set, is the program's own replicated state machine. Every member of a
	// cluster must have the same one: see [MachineVersioner].
	Machine Machine

	// Zone names the node's failure domain. The membership policy spreads the
	// voters over zones, and can prefer some for the leader.
	Zone string

	// Tags are labels that are listed with the member. They are limited to 4 KiB in total.
	Tags map[string]string

	// Build is the version of this program, in one line of up to 128 bytes. It is listed with
	// the member, so that operators can follow an upgrade. The default is the version of the
	// main module that the go command recorded, which is "(devel)" outside version control.
	//
	// The build is stored with the Tags, under the reserved keys "quorate/build" and
	// "quorate/library". It is left out if they leave it no room.
	Build string

	// ElectionTimeout is how long a follower waits to hear from the leader before it
	// starts an election. The heartbeat interval is a tenth of it. It should be the same on
	// all nodes, and at least ten round trips. The default is one second, and the range is
	// 10 ms to 10 minutes.
	ElectionTimeout time.Duration

	// Memory is the budget, in bytes, for the storage engine's caches and write buffers. It
	// is allocated only as needed. The default is 128 MiB, and the minimum 1 MiB.
	Memory int64

	// TLS turns on mutual TLS for all of the node's traffic. Its certificate
	// must have the role [auth.Peer]. See [auth.Load].
	TLS *auth.Credentials

	// MixedTLS, with TLS, is for moving a running cluster from plaintext to TLS, or back. The
	// node accepts both on its port. It dials with TLS, and falls back to plaintext only for a
	// node that does not speak TLS at all. It is no more secure than a node without TLS: a
	// plaintext caller has no role, and is limited only by Authorize. So it too needs Insecure
	// beyond loopback.
	//
	// Restart each node with TLS and MixedTLS, and then each client with TLS. Once
	// [Status].TLSMigration says that it is safe, restart each node without MixedTLS and Insecure.
	MixedTLS bool

	// Authorize, if set, is called for each request from the network that the caller's role
	// allows, and refuses it by returning an error. The caller gets that error's text, and
	// [auth.ErrDenied]. Authorize is called concurrently. It is not called for this
	// program's own calls on the Node. A panic in it refuses the request.
	//
	// It is also called for each key that a request affects indirectly, for example by
	// revoking the key's lease: see [auth.Request]. The text of such a refusal goes only to
	// Logger, since it may name the key.
	Authorize func(ctx context.Context, request auth.Request) error

	// Insecure allows traffic without TLS on addresses other than loopback. That traffic is
	// neither encrypted nor authenticated, so whoever can reach the port can read and
	// change everything.
	Insecure bool

	// StopWhenRemoved stops the node, with [ErrRemoved], when it learns that
	// it was removed. By default it waits, and rejoins if it is added again.
	StopWhenRemoved bool

	// Logger gets one line for each change of state. Nil means no logging.
	//
	// The node never waits for it: lines are queued, and another goroutine passes them on in
	// order. If it blocks or falls 8 MiB behind, the oldest lines are dropped, as is a line on
	// which it fails or panics. [Status] counts them, and Logger is told once it works again.
	//
	// Go ends a program that writes to a standard error whose reader has gone. To outlive
	// that reader, handle SIGPIPE with package os/signal.
	Logger *slog.Logger

	// Listener, if set, is used in place of Listen. The node closes it, even
	// if Start fails.
	Listener net.Listener

	// Dial, if set, makes every outgoing connection in place of TCP.
	Dial func(ctx context.Context, address string) (net.Conn, error)

	// LookupHost, if set, resolves the seeds in place of DNS. If only Dial is set, seeds
	// are passed to it unresolved.
	LookupHost func(ctx context.Context, host string) ([]string, error)

	// Env replaces the node's file system and source of randomness, and traces what it does.
	// Packages raftnodetest and statefulset set it. Programs leave it nil.
	Env *env.Env
}
