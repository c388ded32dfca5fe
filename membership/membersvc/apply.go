package membersvc

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/membership/internal/protocol"
)

var (
	// errStale rejects a command that was decided on a state that has since changed.
	errStale = rsm.NewError("membership.stale", "planned on an older roster")
	// errUnknownKind is Apply's error for a kind of command that this build does not know. It is
	// not a rejection, so it stops the node.
	errUnknownKind = errors.New("the log holds a kind of membership command that this version does not know; upgrade this node")
)

// Apply implements [rsm.Service]. Unlike Inspect it ignores unknown fields, since old logs may have them.
func (s *Service) Apply(tx *rsm.Tx, command []byte) ([]byte, error) {
	var c wire.MembershipCommand
	if err := proto.Unmarshal(command, &c); err != nil {
		return nil, fmt.Errorf("decode a membership command: %w", err)
	}
	var result proto.Message
	var err error
	switch kind := c.GetKind().(type) {
	case *wire.MembershipCommand_Observer:
		result, err = s.observersIn(tx).apply(kind.Observer)
	case *wire.MembershipCommand_Pruning:
		s.observersIn(tx).prune(kind.Pruning)
	case *wire.MembershipCommand_Departure:
		s.observersIn(tx).serverDeparted()
	default:
		result, err = s.applyToServers(tx, &c)
	}
	if err != nil {
		return nil, err
	}
	return proto.Marshal(result)
}

func callerOf(tx *rsm.Tx) string { return strings.ToValidUTF8(tx.Stamp().Caller(), "?") }

// applyToServers runs any command that is not about observers. Such a command concerns
// the servers, the goal or the policy, and so builds a new [state].
func (s *Service) applyToServers(tx *rsm.Tx, c *wire.MembershipCommand) (proto.Message, error) {
	old := s.working
	e := old.edit(tx.Stamp().Index)
	var refusal error
	switch kind := c.GetKind().(type) {
	case *wire.MembershipCommand_Request:
		return s.applyRequest(tx, e, kind.Request, origin{by: callerOf(tx)})
	case *wire.MembershipCommand_Cancel:
		return s.applyCancel(tx, e, kind.Cancel)
	case *wire.MembershipCommand_Advice:
		if kind.Advice.GetRevision() == old.revision {
			return s.applyRequest(tx, e, kind.Advice.GetRequest(), thePolicy)
		}
		refusal = rsm.Errorf(errStale, "membership has changed since the policy made this request")
	case *wire.MembershipCommand_Policy:
		e.setPolicy(protocol.DecodePolicy(kind.Policy))
	case *wire.MembershipCommand_PolicySwap:
		if old.policy != protocol.DecodePolicy(kind.PolicySwap.GetExpected()) {
			refusal = protocol.ErrPolicyChanged
		}
		e.setPolicy(protocol.DecodePolicy(kind.PolicySwap.GetReplacement()))
	case *wire.MembershipCommand_Handovers:
		if _, st := e.seat(rsm.Seat(kind.Handovers.GetSeat())); st != nil {
			st.handovers = kind.Handovers.GetCount()
		}
	case *wire.MembershipCommand_Admission:
		refusal = cmp.Or(rsm.CheckBuild(tx.Versions(), kind.Admission.GetClaim()), e.applyClaim(kind.Admission))
		if refusal == nil && e.version == old.version {
			return nil, nil // The claim matches the roster already.
		}
		refusal = cmp.Or(refusal, observers{&tx.View}.checkNoClash(e.state))
	case *wire.MembershipCommand_Refusal:
		e.recordRefusal(kind.Refusal)
	case *wire.MembershipCommand_Step:
		if refusal = old.checkCurrent(kind.Step); refusal == nil {
			e.advance(decodeStep(kind.Step), kind.Step.GetUnixTime())
			if len(kind.Step.GetDrop()) > 0 {
				s.observersIn(tx).serverDeparted()
			}
		}
	default:
		return nil, errUnknownKind
	}
	if refusal != nil {
		return nil, rsm.Reject(refusal)
	}
	return nil, s.commit(tx, old, e)
}

func (s *Service) applyRequest(tx *rsm.Tx, e *edit, r *wire.MembershipRequest, by origin) (proto.Message, error) {
	if r.GetKind() < wire.MembershipRequest_ADD || r.GetKind() > wire.MembershipRequest_REASSIGN {
		return nil, errUnknownKind
	}
	if op := readOperation(&tx.View, r.GetKey()); op != nil {
		if err := op.checkRepeat(r); err != nil {
			return nil, rsm.Reject(err)
		}
		return op.status(), nil
	}
	removed, err := e.request(r, by, observers{&tx.View})
	if err != nil {
		return nil, rsm.Reject(err)
	}
	if removed.exists() {
		if err := s.observersIn(tx).remove(removed, by.by, r.GetReason()); err != nil {
			return nil, err
		}
	}
	return e.latest(r.GetKey()).status(), s.commit(tx, s.working, e)
}

func (s *Service) applyCancel(tx *rsm.Tx, e *edit, key string) (proto.Message, error) {
	switch op := readOperation(&tx.View, key); {
	case op == nil:
		return nil, rsm.Reject(unknownOperation(key))
	case op.state == membership.Cancelled:
		return op.status(), nil
	case op.state != membership.Running:
		return nil, rsm.Rejectf(membership.ErrTooLate, "the operation %s (%s) is already %s", quote(key), op.request, op.state)
	}
	if err := e.cancel(e.runningKey(key), callerOf(tx)); err != nil {
		return nil, rsm.Reject(err)
	}
	return e.latest(key).status(), s.commit(tx, s.working, e)
}
