package raftnode

import (
	"cmp"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/membership/membersvc"
	"github.com/quorate/quorate/raftnode/internal/enroll/fsm"
	"github.com/quorate/quorate/raftnode/internal/replica"
)

// condition is the status of a node's parts at one moment. [Status], [Node.Ready], the
// clients' beacons and the metrics are all computed from it.
type condition struct {
	// seat is the active replica's Raft node ID. While no replica is active, seat, raft and roster
	// are all zero.
	seat   rsm.Seat
	raft   replica.Status
	roster membersvc.RosterView

	enrolment fsm.Report
	removed   bool
	// unanswered says that there is a leader, and that no majority of the voters answers it.
	unanswered bool
	// blocked describes the call into the user's machine that holds up the applier, if one does.
	blocked string
	// stopped is why the node has stopped, or nil.
	stopped error
}

// need says which readiness check to make: the one for [Node.Ready], for a new client, or for a
// client that is already connected.
type need int

const (
	// ready is the check for [Node.Ready]. Beyond what a client needs, it requires that the node
	// has the cluster's state, and the role that was requested for it.
	ready need = iota
	// newClient is for a client that is choosing a server.
	newClient
	// servedClient is for a client that the node is already serving. Such a client stays
	// connected through an ordinary election.
	servedClient
)

// waitingFor returns what keeps the node from meeting a need, or "" if nothing does.
func (s condition) waitingFor(n need) string {
	switch {
	case s.seat == 0 && s.stopped != nil && !s.removed:
		return "a new start: " + s.stopped.Error()
	case s.seat == 0:
		return cmp.Or(s.blocked, s.enrolment.Waiting, "its data to load")
	case s.raft.Suspended != nil:
		return "the replicas to agree: " + s.raft.Suspended.Error()
	case s.raft.CutOff || s.raft.Leader == 0 && n != servedClient:
		return cmp.Or(s.enrolment.Waiting, "a leader")
	case s.blocked != "" && (n == ready || s.raft.Stalled):
		return s.blocked
	case s.raft.Unheard:
		return "the leader to hear it: the leader's messages arrive, but this node's own do not get through; check its connections out"
	case s.raft.DiskStalled && (n == ready || s.raft.Stalled):
		return "its disk: a write to the log has not returned for two election timeouts"
	case s.raft.Applied == 0 && n == ready:
		return "the leader to send a snapshot"
	case s.raft.Stalled:
		return "its disk, a snapshot or a slow command: it is behind, and applying nothing"
	case n == ready && s.unanswered:
		return "a majority of the voters to answer the leader"
	case n == ready && s.raft.CommitStalled:
		return "a majority of the voters to store the log: nothing has committed for two election timeouts; check the disks and links of the unhealthy members"
	case n == ready && s.roster.WaitingFor(s.seat) != "":
		return s.roster.WaitingFor(s.seat)
	case !s.enrolment.Settled:
		return "the log to be caught up, and the roster to show this node as it is"
	}
	return ""
}

// hasState reports whether the services hold the cluster's state. If not, they are empty, or hold
// the state of a seat that the node has left.
func (s condition) hasState() bool { return s.raft.Applied > 0 }

func (s condition) state() State {
	switch {
	case s.seat == 0 && s.removed:
		return Removed
	case !s.hasState():
		return Waiting
	case s.raft.Leader == s.seat:
		return Leader
	case s.roster.Role(s.seat) == membership.Voter:
		return Follower
	}
	return Learner
}
