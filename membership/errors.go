package membership

import (
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/membership/internal/protocol"
)

// The reasons for which a request is refused. A refusal changes nothing.
var (
	// ErrBadName means that a name or a UUID is not well formed.
	ErrBadName = protocol.ErrBadName
	// ErrNameTaken means that a node's name or UUID belongs to another member.
	ErrNameTaken = rsm.NewError("membership.name-taken", "the name is taken")
	// ErrUnknownMember means that a name or UUID belongs to no present member, no member of the
	// goal, and no member that was removed. A name that was withdrawn before its node ever joined is unknown again.
	ErrUnknownMember = rsm.NewError("membership.unknown-member", "no such member")
	// ErrUnknownOperation means that no operation has the key. Of the operations
	// that have ended, only the latest 10,000 are kept.
	ErrUnknownOperation = rsm.NewError("membership.unknown-operation", "no such operation")
	// ErrNoVoter means that the goal would be left without a voter.
	ErrNoVoter = rsm.NewError("membership.no-voter", "no voter would be left")
	// ErrTooLate means that an operation can no longer be cancelled.
	ErrTooLate = rsm.NewError("membership.too-late", "too late to cancel")
	// ErrKeyReused means that the key given to [WithKey] was already used for a different request.
	ErrKeyReused = rsm.ErrKeyReused
)

// The ways in which an operation ends without being done.
var (
	// ErrSuperseded means that a later request contradicted the operation.
	ErrSuperseded = rsm.NewError("membership.superseded", "superseded")
	// ErrCancelled means that [Manager.Cancel] ended the operation.
	ErrCancelled = rsm.NewError("membership.cancelled", "cancelled")
)
