package sim

import (
	"errors"
	"slices"
	"strconv"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/quorate/quorate/internal/wire"
)

// network is the addresses of the hosts, and the routes between them.
type network struct {
	*world
	lastAddress int
	// routes has what the faults that are in force do to the connections that one host opens to
	// another. They may work while those in the other direction do not.
	routes [7][7]route
}

type route struct {
	cut   bool
	cuts  cutKind
	delay time.Duration
	// bytesPerSecond is zero if the route is wide.
	bytesPerSecond int
	// dropsLarge is a path whose MTU is less than its ends believe.
	dropsLarge bool
	// Messages of some kinds are dropped, and some arrive late by heldFor.
	dropped, held trafficSet
	heldFor       time.Duration
}

func (r *route) timeToSend(bytes int) time.Duration {
	if r.bytesPerSecond == 0 {
		return 0
	}
	return time.Duration(bytes) * time.Second / time.Duration(r.bytesPerSecond)
}

func (r *route) holdFor(t traffic) time.Duration {
	if r.held.has(t) {
		return r.heldFor
	}
	return 0
}

// traffic is a kind of message.
type traffic string

const (
	voteRequestTraffic traffic = "vote requests"
	voteTraffic        traffic = "votes"
	appendTraffic      traffic = "appends"
	appendReplyTraffic traffic = "append replies"
	heartbeatTraffic   traffic = "heartbeats"
	readTraffic        traffic = "reads"
	forwardTraffic     traffic = "forwards"
	receiptTraffic     traffic = "receipts"
	progressTraffic    traffic = "progress reports"
	transferTraffic    traffic = "transfers"
	snapshotTraffic    traffic = "snapshots"
	enrollTraffic      traffic = "probes and claims"
)

var traffics = []traffic{
	voteRequestTraffic, voteTraffic, appendTraffic, appendReplyTraffic, heartbeatTraffic, readTraffic,
	forwardTraffic, receiptTraffic, progressTraffic, transferTraffic, snapshotTraffic, enrollTraffic,
}

type trafficSet uint16

func (t traffic) bit() trafficSet { return 1 << max(slices.Index(traffics, t), 0) }

func (s trafficSet) has(t traffic) bool { return s != 0 && s&t.bit() != 0 }

func (p packet) traffic() traffic {
	switch p.frame.GetKind().(type) {
	case *wire.Frame_Forward:
		return forwardTraffic
	case *wire.Frame_Inquiry, *wire.Frame_Receipt:
		return receiptTraffic
	case *wire.Frame_Handover:
		return transferTraffic
	case *wire.Frame_Raft:
	default:
		return progressTraffic
	}
	switch p.received.Messages()[0].GetType() {
	case pb.MsgVote, pb.MsgPreVote:
		return voteRequestTraffic
	case pb.MsgVoteResp, pb.MsgPreVoteResp:
		return voteTraffic
	case pb.MsgApp:
		return appendTraffic
	case pb.MsgAppResp:
		return appendReplyTraffic
	case pb.MsgReadIndex, pb.MsgReadIndexResp:
		return readTraffic
	case pb.MsgTimeoutNow:
		return transferTraffic
	default:
		return heartbeatTraffic
	}
}

func (n *network) newAddress() string {
	n.lastAddress++
	return "10.0.0." + strconv.Itoa(n.lastAddress) + ":7400"
}

func (n *network) resolveSeed() (addresses []string) {
	for _, h := range n.hosts {
		if h.deployed {
			addresses = append(addresses, h.address)
		}
	}
	return addresses
}

func (n *network) route(from, to *host) *route { return &n.routes[from.index][to.index] }

func (n *network) latency(from, to *host) time.Duration {
	return n.route(from, to).delay + n.delay(from.dice, n.settings.Network)
}

// unreliable reports whether messages between two hosts can be lost, repeated or reordered.
func (n *network) unreliable(from, to *host) bool { return !from.repaired || !to.repaired }

func (n *network) loses(from, to *host) bool {
	return n.unreliable(from, to) && from.dice.oneIn(n.settings.Loss)
}

func (n *network) refuses(from, to *host) bool {
	return n.route(from, to).cuts == cutsRefuse
}

var errRefused = errors.New("the connection was refused")

// connect makes a request on a new connection. If a process listens at the address, serve runs
// there, and calls back with what is to run at the caller. If none does, refused runs at the
// caller. If the network or the other host is silent, neither runs.
func (n *network) connect(from *owner, address string, serve func(peer *process, back func(func())), refused func()) {
	i := slices.IndexFunc(n.hosts, func(h *host) bool { return h.address == address })
	if i < 0 {
		from.host.missed = n.now
		return
	}
	to := n.hosts[i]
	route, miss := n.route(from.host, to), func() { from.host.missed, to.missed = n.now, n.now }
	if n.refuses(from.host, to) {
		miss()
		n.after(from, minLatency, refused)
		return
	}
	transmit := func(by *owner, arrive func()) {
		lost := route.cut || route.dropped.has(enrollTraffic) || n.loses(from.host, to)
		takes := n.latency(from.host, to) + route.holdFor(enrollTraffic)
		if lost || takes > timeout/4 {
			miss()
		}
		if !lost {
			n.after(by, takes, arrive)
		}
	}
	back := func(arrive func()) { transmit(from, arrive) }
	transmit(nil, func() {
		switch p := to.process; {
		case to.off || to.address != address:
			miss()
		case p == nil || p.enroller == nil:
			miss()
			back(refused)
		default:
			n.after(&p.owner, 0, func() { serve(p, back) })
		}
	})
}

// reachableSince reports whether every request from or to a host has been answered in time since an
// instant. It is false if the host has ever moved, or if any host has been paused since.
func (n *network) reachableSince(h *host, since instant) bool {
	return h.missed < since && !h.moved && !slices.ContainsFunc(n.hosts, func(other *host) bool { return other.paused || other.resumed >= since })
}
