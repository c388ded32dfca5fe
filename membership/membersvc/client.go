package membersvc

import (
	"cmp"
	"context"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/membership/internal/protocol"
)

// NewManager returns a Manager that calls the service through conn.
func NewManager(conn rsm.Conn) *membership.Manager {
	return (*membership.Manager)(protocol.NewClient(conn))
}

// ProposeClaim proposes a claim. Once it succeeds, [RosterView.Judge] shows the claimant's seat.
// Probed lists the seats that were found not to answer. The claim is rejected if any other seat
// holds its name.
func ProposeClaim(ctx context.Context, conn rsm.Conn, c *wire.Claim, probed []rsm.Seat) error {
	admission := &wire.MembershipAdmission{Claim: c, Probed: convert[uint64](probed), UnixTime: time.Now().Unix()}
	body, err := proto.Marshal(&wire.MembershipCommand{Kind: &wire.MembershipCommand_Admission{Admission: admission}})
	if err = cmp.Or(CheckClaim(c), err); err != nil {
		return rsm.NotApplied(err)
	}
	_, err = conn.Propose(ctx, rsm.Command{Service: rsm.Membership, Body: body, Repeatable: true})
	return err
}
