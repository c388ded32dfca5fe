package fsm

import (
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/membership/membersvc"
	"github.com/quorate/quorate/storage"
)

// Local is the node's own state, which the driver reads anew for every event.
type Local struct {
	// Identity is what the directory has stored durably.
	Identity storage.Identity
	// Damage is nil unless the directory's log or state is damaged.
	Damage error
	// Applied is the index of the last applied entry, and Roster the membership state there.
	Applied uint64
	Roster  membersvc.RosterView
	Health  rsm.Health
	// Serving is true while Raft runs on the directory's seat. Peers then holds the
	// transport's best address for each other seat.
	Serving bool
	Peers   []*wire.Server
}

// An Event is an input to [Enrollment.Step].
type Event interface{ event() }

type (
	// Start begins a job, under an ID that the driver chooses and never reuses.
	Start struct {
		Task TaskID
		Job  Job
	}
	// Cancel abandons a job. No [Done] follows, and the results of its calls are ignored.
	Cancel struct{ Task TaskID }
	// Result is the outcome of a [Call]. Each [Request] says which field it sets.
	Result struct {
		Call      CallID
		Err       error
		Addresses []string
		Standing  *wire.Standing
		Response  *wire.JoinResponse
		Roster    membership.Roster
		Versions  *wire.Versions
	}
	// Probed is a probe from another node, which the driver answers with [Enrollment.ProbeAnswer].
	// If this node refuses another's attempt to open a Raft stream, that is reported as Probed too,
	// with no nonce in By.
	Probed struct{ By *wire.Standing }
	// Learned gives the addresses of servers, to be probed in later surveys.
	Learned struct{ Servers []*wire.Server }
	// LeaderChanged gives the replica's status before [Serve] starts, and at each change.
	// Leader is zero while none is known. CutOff means that this has lasted an election timeout.
	// Suspended means that the replica refuses every call, because the replicas have diverged.
	LeaderChanged struct {
		Leader            rsm.Seat
		CutOff, Suspended bool
	}
	// RosterChanged says that [Local.Roster] has changed. It is needed during [Serve].
	RosterChanged struct{}
	// HealthChanged says that [Local.Health] has changed. It is needed during [AnswerClaim].
	HealthChanged struct{}
)

func (Start) event()         {}
func (Cancel) event()        {}
func (Result) event()        {}
func (Probed) event()        {}
func (Learned) event()       {}
func (LeaderChanged) event() {}
func (RosterChanged) event() {}
func (HealthChanged) event() {}
