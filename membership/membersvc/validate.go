package membersvc

import (
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/membership/internal/protocol"
)

const (
	maxObservers = 100_000

	// maxNameKeyBytes allows for normalisation, which can make a name eleven times as long.
	maxNameKeyBytes = 4 << 10
	maxZoneBytes    = 253
	maxMachineBytes = 253
	maxAddressBytes = 512
	maxTagBytes     = 4 << 10

	// maxRunning limits only the operations that leave the goal as it is. The others are bounded
	// by the size of the goal, and one of them may be needed to unblock the rest.
	maxRunning  = 1000
	maxOutcomes = 10_000
)

// checkRequest validates a caller's request without looking at the state.
func checkRequest(r *wire.MembershipRequest) error {
	members, learners := len(r.GetMembers()), len(r.GetLearners())
	var shaped bool
	switch r.GetKind() {
	case wire.MembershipRequest_ADD, wire.MembershipRequest_ADD_LEARNER, wire.MembershipRequest_REMOVE, wire.MembershipRequest_PROMOTE, wire.MembershipRequest_DEMOTE:
		shaped = members == 1 && learners == 0
	case wire.MembershipRequest_REPLACE:
		shaped = members == 2 && learners == 0
	case wire.MembershipRequest_SET:
		shaped = true
	default:
	}
	if !shaped {
		return rsm.Errorf(rsm.ErrInvalid, "this version knows no request of kind %v with %d names", r.GetKind(), members+learners)
	}
	err := protocol.CheckLimits(r)
	for _, ref := range slices.Concat(r.GetMembers(), r.GetLearners()) {
		if err == nil {
			err = checkRef(ref)
		}
	}
	return err
}

func checkRef(ref *wire.MembershipRef) error {
	if len(ref.GetId()) == 0 {
		return checkName(ref.GetName(), ref.GetNameKey())
	}
	if protocol.UUID(ref.GetId()) == uuid.Nil {
		return protocol.BadName("a UUID is 16 bytes, not all zero")
	}
	return nil
}

// checkName vets a name and the key that came with it.
func checkName(text, key string) error {
	name, err := membership.ParseName(text)
	switch {
	case err != nil:
		return err
	case name.String() != text:
		return protocol.BadName("the name %q has white space around it", text)
	case key == "":
		return protocol.BadName("the name %q came without its key", text)
	}
	return protocol.CheckLine("the name's key", key, maxNameKeyBytes)
}

// CheckClaim is for packages raftnode and client. It vets a claim to a place in the
// cluster without looking at any state.
func CheckClaim(c *wire.Claim) error {
	if err := checkName(c.GetName(), c.GetNameKey()); err != nil {
		return err
	}
	if err := checkIDs(c); err != nil {
		return err
	}
	if err := protocol.CheckLine("the address", c.GetAddress(), maxAddressBytes); err != nil {
		return err
	}
	if err := protocol.CheckLine("the zone", c.GetZone(), maxZoneBytes); err != nil {
		return err
	}
	if err := protocol.CheckLine("the machine's name", c.GetMachine(), maxMachineBytes); err != nil {
		return err
	}
	return checkTags(c.GetTags())
}

func checkIDs(c *wire.Claim) error {
	if protocol.UUID(c.GetId()) == uuid.Nil || protocol.UUID(c.GetDisk()) == uuid.Nil {
		return rsm.Errorf(rsm.ErrInvalid, "the UUIDs of %s and of its disk must each be 16 bytes, not all zero", quote(c.GetName()))
	}
	return nil
}

func checkTags(tags []*wire.Tag) error {
	size := 0
	for _, tag := range tags {
		size += len(tag.GetKey()) + len(tag.GetValue())
	}
	if size > maxTagBytes {
		return rsm.Errorf(rsm.ErrLimit, "the tags take %d bytes; the limit is %d a member", size, maxTagBytes)
	}
	for i, tag := range tags {
		if tag.GetKey() == "" {
			return rsm.Errorf(rsm.ErrInvalid, "the tag with the value %q has no key", tag.GetValue())
		}
		if i > 0 && tags[i-1].GetKey() >= tag.GetKey() {
			return rsm.Errorf(rsm.ErrInvalid, "the tag %q is repeated or out of order", tag.GetKey())
		}
		if err := protocol.CheckLine("the tag key", tag.GetKey(), maxTagBytes); err != nil {
			return err
		}
		if err := protocol.CheckText("the tag value", tag.GetValue(), maxTagBytes); err != nil {
			return err
		}
	}
	return nil
}

// checkObserverCommand vets what an observer sends, without looking at the state.
func checkObserverCommand(c *wire.ObserverCommand) error {
	var process *wire.ObserverProcess
	switch kind := c.GetKind().(type) {
	case *wire.ObserverCommand_Join:
		return checkJoin(kind.Join)
	case *wire.ObserverCommand_Reply:
		process = kind.Reply.GetProcess()
	case *wire.ObserverCommand_Release:
		process = kind.Release
	case *wire.ObserverCommand_Leave:
		process = kind.Leave
	case *wire.ObserverCommand_Renew:
		process = kind.Renew
	default:
		return rsm.Errorf(rsm.ErrInvalid, "this version does not know that kind of command from an observer")
	}
	return checkProcess(process)
}

func checkProcess(p *wire.ObserverProcess) error {
	if protocol.UUID(p.GetNonce()) == uuid.Nil {
		return rsm.Errorf(rsm.ErrInvalid, "an observer's nonce is 16 bytes, not all zero")
	}
	return protocol.CheckLine("the name's key", p.GetNameKey(), maxNameKeyBytes)
}

func checkJoin(j *wire.ObserverJoin) error {
	if err := CheckClaim(j.GetClaim()); err != nil {
		return err
	}
	if _, isID := protocol.ParseUUID(j.GetClaim().GetNameKey()); isID {
		return protocol.BadName("the key of the name %s is a UUID", quote(j.GetClaim().GetName()))
	}
	for _, d := range []int64{j.GetPatience(), j.GetPruneAfter()} {
		if d <= 0 || time.Duration(d) > lease.MaxTTL {
			return rsm.Errorf(rsm.ErrInvalid, "an observer's times are above zero and at most 366 days, unlike %v", time.Duration(d))
		}
	}
	return nil
}
