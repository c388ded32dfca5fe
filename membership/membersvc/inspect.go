package membersvc

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/membership/internal/protocol"
	"github.com/quorate/quorate/transport/auth"
)

const (
	maxObservers = 100_000

	// maxNameKeyBytes limits a name's key, which is its normalised form. Normalisation can make a
	// name eleven times as long.
	maxNameKeyBytes = 4 << 10
	maxZoneBytes    = 253
	maxMachineBytes = 253
	maxAddressBytes = 512

	// maxRunning is the number of running operations beyond which a new one is refused, if it would
	// leave the goal as it is. Operations that change the goal are exempt: the size of the goal
	// bounds their number, and one of them may be needed to unblock the rest.
	maxRunning  = 1000
	maxOutcomes = 10_000
)

// Inspect implements [rsm.Service]. It refuses a command that is malformed or past a limit. Some
// commands get no Access, so that only members can send them: a claim for a seat or its refusal, the
// planner's step, the policy's request and its count of transfers, a server's shutdown, and the pruning of observers.
func (s *Service) Inspect(command []byte) (in rsm.Inspection, err error) {
	var c wire.MembershipCommand
	if err = rsm.Decode(command, "membership command", &c); err == nil {
		err = protorange.Range(c.ProtoReflect(), refuseUnknownField)
	}
	if err != nil {
		return in, err
	}
	what, change := "unknown", rsm.Access{Action: auth.ChangeMembers}
	switch kind := c.GetKind().(type) {
	case *wire.MembershipCommand_Request:
		what, in.Access, err = protocol.Describe(kind.Request), change, checkRequest(kind.Request)
	case *wire.MembershipCommand_Cancel:
		what, in.Access, err = "cancel "+quote(kind.Cancel), change, protocol.CheckKey(kind.Cancel)
	case *wire.MembershipCommand_Policy:
		what, in.Access, err = "set the policy", change, s.inspectPolicy(&in, kind.Policy)
	case *wire.MembershipCommand_PolicySwap:
		what, in.Access, err = "set the policy", change, s.inspectPolicy(&in, kind.PolicySwap.GetReplacement())
		in.Protocol = 2
	case *wire.MembershipCommand_Observer:
		in.Access.Action = auth.Observe
		if join := kind.Observer.GetJoin(); join != nil {
			what, in.Access.Key, err = "admit the observer "+quote(join.GetClaim().GetName()), join.GetClaim().GetNameKey(), checkJoin(join)
		} else {
			p := senderOf(kind.Observer)
			what, in.Access.Key, err = "a command from an observer", p.GetNameKey(), checkProcess(p)
		}
	case *wire.MembershipCommand_Admission:
		what = "admit " + quote(kind.Admission.GetClaim().GetName())
	case *wire.MembershipCommand_Refusal:
		what, in.Protocol = "record the refusal of "+quote(kind.Refusal.GetNameKey()), RefusalProtocol
	case *wire.MembershipCommand_Departure:
		what, in.Protocol = "record a server's shutdown", GraceProtocol
	case *wire.MembershipCommand_Advice:
		what = protocol.Describe(kind.Advice.GetRequest())
	case *wire.MembershipCommand_Step:
		what = fmt.Sprintf("step from roster version %d", kind.Step.GetVersion())
	case *wire.MembershipCommand_Handovers:
		what, in.Protocol = fmt.Sprintf("count the transfers to seat %d", kind.Handovers.GetSeat()), preferenceProtocol
	case *wire.MembershipCommand_Pruning:
		what = fmt.Sprintf("prune %d observers", len(kind.Pruning.GetNameKeys()))
	}
	in.Describe = func() string { return what }
	return in, err
}

// inspectPolicy validates a policy, and adds to in what its preference for the leader needs.
func (s *Service) inspectPolicy(in *rsm.Inspection, w *wire.MembershipPolicy) error {
	policy := protocol.DecodePolicy(w)
	if err := policy.Check(); err != nil || policy.LeaderMembers+policy.LeaderZones+policy.LastResort == "" {
		return err
	}
	in.Protocol = preferenceProtocol
	in.Check = func(ctx context.Context, barrier func(context.Context) error) error {
		if err := barrier(ctx); err != nil {
			return err
		}
		applied, _ := s.Roster()
		return applied.state.checkMatches(policy)
	}
	return checkPreference(policy)
}

// refuseUnknownField extends the check in [rsm.Decode] to nested messages. A field from a newer
// client would be ignored by this replica and obeyed by newer ones.
func refuseUnknownField(p protopath.Values) error {
	if p.Index(-1).Step.Kind() == protopath.UnknownAccessStep {
		return rsm.UnknownForm("membership command")
	}
	return nil
}

// QueryAccess implements [rsm.Service]. Every known query needs the same permission.
func (s *Service) QueryAccess(query []byte) rsm.Access {
	var q wire.MembershipQuery
	if proto.Unmarshal(query, &q) != nil || q.GetKind() == nil {
		return rsm.Access{}
	}
	return rsm.Access{Action: auth.ReadMembers}
}

// WatchAccess implements [rsm.Watcher].
func (s *Service) WatchAccess(request []byte) rsm.Access {
	var w wire.MembershipWatch
	if proto.Unmarshal(request, &w) != nil || w.GetKind() == nil {
		return rsm.Access{}
	}
	if p := w.GetObserver(); p != nil {
		return rsm.Access{Action: auth.Observe, Key: p.GetNameKey()}
	}
	return rsm.Access{Action: auth.ReadMembers}
}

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
	if err := protocol.CheckLimits(r); err != nil {
		return err
	}
	return checkRefs(slices.Concat(r.GetMembers(), r.GetLearners())...)
}

// checkName validates a name, and the key that the sender computed for it.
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

// CheckClaim validates a claim without looking at any state.
func CheckClaim(c *wire.Claim) error {
	return cmp.Or(
		checkName(c.GetName(), c.GetNameKey()),
		checkIDs(c),
		protocol.CheckLine("the address", c.GetAddress(), maxAddressBytes),
		protocol.CheckLine("the zone", c.GetZone(), maxZoneBytes),
		protocol.CheckLine("the machine's name", c.GetMachine(), maxMachineBytes),
		checkTags(c.GetTags()),
	)
}

func checkRefs(refs ...*wire.MembershipRef) error {
	for _, ref := range refs {
		if len(ref.GetId()) == 0 {
			if err := checkName(ref.GetName(), ref.GetNameKey()); err != nil {
				return err
			}
		} else if protocol.UUID(ref.GetId()) == uuid.Nil {
			return protocol.BadName("a UUID is 16 bytes, not all zero")
		}
	}
	return nil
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
	if size > rsm.MaxTagBytes {
		return rsm.Errorf(rsm.ErrLimit, "the tags take %d bytes; the limit is %d a member", size, rsm.MaxTagBytes)
	}
	for i, tag := range tags {
		if tag.GetKey() == "" {
			return rsm.Errorf(rsm.ErrInvalid, "the tag with the value %q has no key", tag.GetValue())
		}
		if i > 0 && tags[i-1].GetKey() >= tag.GetKey() {
			return rsm.Errorf(rsm.ErrInvalid, "the tag %q is repeated or out of order", tag.GetKey())
		}
		err := cmp.Or(protocol.CheckLine("the tag key", tag.GetKey(), rsm.MaxTagBytes), protocol.CheckText("the tag value", tag.GetValue(), rsm.MaxTagBytes))
		if err != nil {
			return err
		}
	}
	return nil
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
			return rsm.Errorf(rsm.ErrInvalid, "an observer's probe timeout and prune time must be above zero and at most 366 days, not %v", time.Duration(d))
		}
	}
	return nil
}
