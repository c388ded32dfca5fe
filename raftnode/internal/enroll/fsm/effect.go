package fsm

import (
	"log/slog"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership/membersvc"
	"github.com/quorate/quorate/storage"
)

// An Effect is work that [Enrollment.Step] gives to the driver.
type Effect interface{ effect() }

type (
	// Call asks the driver to carry out a request in the background. Unless the task ends
	// first, the driver must return exactly one [Result], with an error if the deadline
	// passes. Writes to the directory have no deadline.
	Call struct {
		Task     TaskID
		ID       CallID
		Deadline time.Time
		Request  Request
	}
	// Done ends a job. The driver may cancel the job's remaining calls.
	Done struct {
		Task     TaskID
		Err      error
		Response *wire.JoinResponse // Set by [AnswerClaim].
		Applied  uint64             // Set by [CheckOnlyVoter].
	}
	// Greet tells the transport to open a stream to a seat at an address.
	Greet struct {
		Seat    rsm.Seat
		Address string
	}
	// Log is a line for the node's logger.
	Log struct {
		Level   slog.Level
		Message string
		Args    []any
	}
	// Report is the progress that the node shows in its status. It is emitted when it changes.
	Report struct {
		// Waiting says what the node is waiting for, to get a seat or a leader.
		Waiting string
		// Unwanted means that the cluster has answered, and will not admit the node at present.
		Unwanted bool
		// Settled means that the roster has the node's current name and address, or that
		// Warning says why it does not.
		Settled bool
		Warning string
		// NoMajority is set while the node has no leader, and its last survey found no majority of the
		// voters. It names those that are missing. Waiting does so only after an election timeout.
		NoMajority string
		// SeedWarning names the seeds that are in another cluster or epoch.
		SeedWarning string
	}
)

func (Call) effect()   {}
func (Done) effect()   {}
func (Greet) effect()  {}
func (Log) effect()    {}
func (Report) effect() {}

// A Request is the operation that a [Call] asks for.
type Request interface{ request() }

type (
	// Sleep does nothing until the deadline.
	Sleep struct{}
	// Resolve looks up a seed, and sets [Result.Addresses].
	Resolve struct{ Seed string }
	// Probe asks the node at an address to describe itself, and sets [Result.Standing].
	// Self, if not nil, describes this node to it.
	Probe struct {
		Address string
		Self    *wire.Standing
	}
	// DialBack is a Probe, with no Self, of the address in a claim.
	DialBack struct{ Address string }
	// Join sends a claim to a member, and sets [Result.Response]. Err is set if the
	// member did not answer, or answered that it could not decide.
	Join struct {
		Address string
		Request *wire.JoinRequest
	}
	// ReadRoster lists the servers of another node's cluster, and sets [Result.Roster].
	// The read is linearizable unless Stale is set.
	ReadRoster struct {
		Address string
		Stale   bool
	}
	// Barrier waits until the replica has applied every entry that was committed before it.
	// It then sets [Result.Versions] to the cluster's protocol and machine versions.
	Barrier struct{}
	// ProposeClaim proposes a claim. Silent lists the seats that were found not to answer. If
	// Refusal is set, it proposes only the record that the claim was refused for that reason.
	ProposeClaim struct {
		Claim   *wire.Claim
		Silent  []rsm.Seat
		Refusal string
	}
	// StoreIdentity durably replaces the directory's identity.
	StoreIdentity struct{ Identity storage.Identity }
	// SetDataAside moves the directory's data aside, and gives it a new disk ID and no seat.
	SetDataAside struct{}
	// Yield passes an address to the caller of [FindMembers].
	Yield struct{ Address string }
)

func (Sleep) request()         {}
func (Resolve) request()       {}
func (Probe) request()         {}
func (DialBack) request()      {}
func (Join) request()          {}
func (ReadRoster) request()    {}
func (Barrier) request()       {}
func (ProposeClaim) request()  {}
func (StoreIdentity) request() {}
func (SetDataAside) request()  {}
func (Yield) request()         {}

// Command returns the command to propose, given the time on the wall clock.
func (p ProposeClaim) Command(now time.Time) (rsm.Command, error) {
	if p.Refusal != "" {
		return membersvc.RefusalCommand(p.Claim, p.Refusal, now)
	}
	return membersvc.ClaimCommand(p.Claim, p.Silent, now)
}
