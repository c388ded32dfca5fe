package membership

import (
	"fmt"
	"strings"

	"github.com/quorate/quorate/internal/rsm"
)

// Role is a member's part in the cluster. The zero Role is none.
type Role uint8

// The roles. Their numbers are part of the protocol and the storage format.
const (
	Voter    Role = 1 // Has the log and a vote.
	Learner  Role = 2 // Has the log and no vote.
	Observer Role = 3 // Has an identity and no log.

	none Role = 0
)

// String returns "voter", "learner", "observer" or "none".
func (r Role) String() string {
	switch r {
	case none:
		return "none"
	case Voter:
		return "voter"
	case Learner:
		return "learner"
	case Observer:
		return "observer"
	}
	return fmt.Sprintf("role %d", uint8(r))
}

// MarshalText returns what String does.
func (r Role) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText reads what String returns, in any case.
func (r *Role) UnmarshalText(text []byte) error {
	for _, role := range []Role{none, Voter, Learner, Observer} {
		if strings.EqualFold(strings.TrimSpace(string(text)), role.String()) {
			*r = role
			return nil
		}
	}
	return rsm.Errorf(rsm.ErrInvalid, "%q is not a role; use voter, learner or observer", text)
}
