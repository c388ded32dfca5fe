package membersvc

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership/internal/protocol"
)

// Only the member that refuses a newcomer knows why, and the newcomer may then stop. So the member
// records the reason in the log, and every node can say what an operation is waiting for. The
// refusals of the latest maxRefusals names are kept, whether or not those have been added yet.
const (
	// RefusalProtocol is the first protocol at which a refusal may be proposed.
	RefusalProtocol = 2

	maxRefusals     = 64
	maxRefusalBytes = 4 << 10
)

// RefusalCommand returns the command that records why a claim was refused.
func RefusalCommand(c *wire.Claim, reason string, now time.Time) (rsm.Command, error) {
	refusal := &wire.MembershipRefusal{NameKey: c.GetNameKey(), Reason: reason, UnixTime: now.Unix()}
	body, err := proto.Marshal(&wire.MembershipCommand{Kind: &wire.MembershipCommand_Refusal{Refusal: refusal}})
	if err = cmp.Or(CheckClaim(c), protocol.CheckLine("the reason", reason, maxRefusalBytes), err); err != nil {
		return rsm.Command{}, rsm.NotApplied(err)
	}
	return rsm.Command{Service: rsm.Membership, Body: body, Repeatable: true}, nil
}

// Refusal returns why a node with the claim's name was last refused a seat, or "".
func (v RosterView) Refusal(c *wire.Claim) string { return v.state.refusal(c.GetNameKey()).GetReason() }

func (s *state) refusal(key string) *wire.MembershipRefusal {
	return find(s.refusals, func(r *wire.MembershipRefusal) bool { return r.GetNameKey() == key })
}

// describeRefusal returns what a blocker says of a refusal.
func describeRefusal(r *wire.MembershipRefusal) string {
	return fmt.Sprintf("a node of that name asked at %s, and was refused: %s; mend that and restart it, or cancel",
		time.Unix(r.GetUnixTime(), 0).UTC().Format(time.RFC3339), r.GetReason())
}

func (e *edit) recordRefusal(r *wire.MembershipRefusal) {
	e.clearRefusal(r.GetNameKey())
	if len(e.refusals) >= maxRefusals {
		oldest := slices.MinFunc(e.refusals, func(a, b *wire.MembershipRefusal) int { return cmp.Compare(a.GetUnixTime(), b.GetUnixTime()) })
		e.clearRefusal(oldest.GetNameKey())
	}
	e.refusals = append(slices.Clip(e.refusals), r)
	slices.SortFunc(e.refusals, func(a, b *wire.MembershipRefusal) int { return cmp.Compare(a.GetNameKey(), b.GetNameKey()) })
}

func (e *edit) clearRefusal(key string) {
	if i := slices.Index(e.refusals, e.refusal(key)); i >= 0 {
		e.refusals = slices.Concat(e.refusals[:i], e.refusals[i+1:])
	}
}
