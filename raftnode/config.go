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
// The same Config is right for every start of a node: the first, a restart, and
// the one after its disk was lost. The node finds out for itself whether to
// found a cluster, join one or carry on.
type Config struct {
	// Dir is the data directory. It is created if need be. A path that looks
	// like a mistake is refused: one with a control character, a space at either
	// end, a leading ~ or quotation mark, or a variable that was not expanded.
	Dir string

	// Name is how people and operations refer to the member. Names that
	// differ only in letter case or Unicode form are the same name. A node
	// that is restarted under another name is renamed. The default is the
	// name that Dir last ran under, or else the host's.
	Name string

	// ID fixes the member's UUID, for hosts that have one already. By default
	// it is minted when the member first joins, and then follows the name.
	ID string

	// Listen is the HOST:PORT on which the node serves peers and clients. The
	// default is Advertise's port, or with no Advertise a free one on loopback.
	Listen string

	// Advertise is the HOST:PORT at which others reach the node. The default
	// is where it listens, which must then not be a wildcard. It may differ
	// from one start to the next.
	Advertise string

	// Seeds are addresses at which to look for the cluster. A DNS name may
	// stand for many nodes, and is resolved afresh for every search. A
	// missing port means 7400.
	Seeds []string

	// Founders names the first voters. They found a cluster once all of them
	// are running with empty directories and the same list, and every seed has
	// answered that it knows no cluster. Once one exists, Founders is ignored.
	//
	// A node with Seeds that is not a founder only ever joins, which it does
	// as soon as its name has been added. One with neither Seeds nor Founders
	// founds a cluster of its own.
	//
	// A founder that is dialled by a cluster which has its name and address joins
	// that one instead. One that would found alone, at a fixed address, first listens
	// for such a call, for two seconds by default. See [ErrSecondCluster].
	Founders []string

	// Cluster is the cluster's name, in any letter case. If set, the node
	// refuses a directory, and passes over a seed, of a cluster with another.
	// Founders that leave it empty call the cluster "quorate".
	Cluster string

	// ClusterID ties the node to one cluster, by the UUID that [Status] shows,
	// and forbids it to found any. Set it once the cluster exists: then not
	// even the loss of every disk at once can start a second one.
	ClusterID string

	// Machine, if set, is the program's own replicated state. Every member of
	// a cluster must have the same one: see [MachineVersioner].
	Machine Machine

	// Zone names the node's failure domain. The membership policy spreads the
	// voters over zones.
	Zone string

	// Tags are shown with the member. They are limited to 4 KiB in all.
	Tags map[string]string

	// ElectionTimeout is how long a silent leader is waited for. Heartbeats
	// are a tenth of it apart. It should be the same on all nodes, and at
	// least ten round trips. The default is one second.
	ElectionTimeout time.Duration

	// Memory is the budget, in bytes, for the storage engine's caches and
	// write buffers. It is taken up only as data comes. The default is 128 MiB,
	// and the least 1 MiB.
	Memory int64

	// TLS turns on mutual TLS for all of the node's traffic. Its certificate
	// must have the role [auth.Peer]. See [auth.Load].
	TLS *auth.Credentials

	// Authorize, if set, is asked about each request from the network that the
	// caller's role allows, and refuses it by returning an error. The caller
	// gets that error's text, and [auth.ErrDenied]. It is called concurrently.
	// Calls on the Node itself do not pass it.
	//
	// It is also asked about each key that a request affects indirectly, as by
	// revoking its lease: see [auth.Request]. The text of such a refusal goes
	// only to the node's log, since it may name the key.
	Authorize func(ctx context.Context, request auth.Request) error

	// Insecure allows traffic beyond loopback without TLS. It is neither
	// encrypted nor authenticated, so whoever can reach the port can read and
	// change everything.
	Insecure bool

	// StopWhenRemoved stops the node, with [ErrRemoved], when it learns that
	// it was removed. By default it waits, and rejoins if it is added again.
	StopWhenRemoved bool

	// Logger gets one line for each change of state. Nil means no logging.
	Logger *slog.Logger

	// Listener, if set, is used in place of Listen. The node closes it, even
	// if Start fails.
	Listener net.Listener

	// Dial, if set, makes every outgoing connection in place of TCP.
	Dial func(ctx context.Context, address string) (net.Conn, error)

	// LookupHost, if set, resolves the seeds in place of DNS. With Dial and
	// no LookupHost, seeds are dialled as they are written.
	LookupHost func(ctx context.Context, host string) ([]string, error)

	// Env replaces the node's file system and source of randomness, and traces what it does.
	// Package raftnodetest sets it. Programs leave it nil.
	Env *env.Env
}
