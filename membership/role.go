package membership

import (
	"fmt"
	"strings"

	"github.com/quorate/quorate/internal/rsm"
)

// Role is what a member does in the cluster. The zero Role means no role.
type Role uint8

// The roles. Their numbers are part of the protocol and the storage format.
const (
	Voter    Role = 1 // Has the log and a vote.
	Learner  Role = 2 // Has the log and no vote.
	Observer Role = 3 // Has an identity and no log.
)

var roleNames = []string{"none", Voter: "voter", Learner: "learner", Observer: "observer"}

// String returns "voter", "learner", "observer" or "none".
func (r Role) String() string {
	if int(r) < len(roleNames) {
		return roleNames[r]
	}
	return fmt.Sprintf("role %d", uint8(r))
}

// MarshalText returns what String does.
func (r Role) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText reads what String returns, in any case.
func (r *Role) UnmarshalText(text []byte) error {
	for role, name := range roleNames {
		if strings.EqualFold(strings.TrimSpace(string(text)), name) {
			*r = Role(role)
			return nil
		}
	}
	return rsm.Errorf(rsm.ErrInvalid, "%q is not a role; use voter, learner or observer", text)
}
