package membersvc

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/membership/internal/protocol"
	"github.com/quorate/quorate/transport/auth"
)

// Inspect refuses a command that is malformed or past a limit.
func (s *Service) Inspect(command []byte) (rsm.Inspection, error) {
	var c wire.MembershipCommand
	if err := proto.Unmarshal(command, &c); err != nil {
		return rsm.Inspection{}, rsm.Errorf(rsm.ErrInvalid, "the membership command does not decode: %w", err)
	}
	// A newer client's condition must not be ignored here and heeded on newer replicas.
	if hasUnknownField(&c) {
		return rsm.Inspection{}, rsm.Errorf(rsm.ErrInvalid, "the membership command has a field that this version does not know; upgrade this node")
	}
	in := rsm.Inspection{Access: rsm.Access{Action: auth.ChangeMembers}, Describe: func() string { return describeCommand(&c) }}
	switch kind := c.GetKind().(type) {
	case *wire.MembershipCommand_Request:
		return in, checkRequest(kind.Request)
	case *wire.MembershipCommand_Cancel:
		return in, protocol.CheckKey(kind.Cancel)
	case *wire.MembershipCommand_Policy:
		return in, protocol.DecodePolicy(kind.Policy).Check()
	case *wire.MembershipCommand_PolicySwap:
		in.Protocol = 2
		return in, protocol.DecodePolicy(kind.PolicySwap.GetReplacement()).Check()
	case *wire.MembershipCommand_Observer:
		o := kind.Observer
		process := cmp.Or(o.GetReply().GetProcess(), o.GetRelease(), o.GetLeave(), o.GetRenew())
		in.Access = rsm.Access{Action: auth.Observe, Key: cmp.Or(o.GetJoin().GetClaim().GetNameKey(), process.GetNameKey())}
		return in, checkObserverCommand(o)
	}
	return rsm.Inspection{Describe: in.Describe}, nil
}

func (s *Service) QueryAccess(query []byte) rsm.Access {
	var q wire.MembershipQuery
	if proto.Unmarshal(query, &q) != nil {
		return rsm.Access{}
	}
	switch q.GetKind().(type) {
	case *wire.MembershipQuery_Roster, *wire.MembershipQuery_EveryoneAfter, *wire.MembershipQuery_Operation, *wire.MembershipQuery_OperationsAfter,
		*wire.MembershipQuery_DryRun, *wire.MembershipQuery_Policy, *wire.MembershipQuery_CanStop, *wire.MembershipQuery_Voter:
		return rsm.Access{Action: auth.ReadMembers}
	}
	return rsm.Access{}
}

func (s *Service) WatchAccess(request []byte) rsm.Access {
	var w wire.MembershipWatch
	if proto.Unmarshal(request, &w) != nil {
		return rsm.Access{}
	}
	switch kind := w.GetKind().(type) {
	case *wire.MembershipWatch_Operation, *wire.MembershipWatch_Roster:
		return rsm.Access{Action: auth.ReadMembers}
	case *wire.MembershipWatch_Observer:
		return rsm.Access{Action: auth.Observe, Key: kind.Observer.GetNameKey()}
	}
	return rsm.Access{}
}

func hasUnknownField(m proto.Message) bool {
	return protorange.Range(m.ProtoReflect(), func(p protopath.Values) error {
		if p.Index(-1).Step.Kind() == protopath.UnknownAccessStep {
			return errUnknownKind
		}
		return nil
	}) != nil
}

// Apply runs a committed command.
func (s *Service) Apply(tx *rsm.Tx, command []byte) ([]byte, error) {
	var c wire.MembershipCommand
	if err := proto.Unmarshal(command, &c); err != nil {
		return nil, fmt.Errorf("decode a membership command: %w", err)
	}
	o := s.observersIn(tx)
	var result []byte
	var err error
	switch kind := c.GetKind().(type) {
	case *wire.MembershipCommand_Observer:
		var answer proto.Message
		if answer, err = o.apply(kind.Observer); err == nil {
			result, err = proto.Marshal(answer)
		}
	case *wire.MembershipCommand_Pruning:
		o.prune(kind.Pruning)
	default:
		result, err = s.applyEdit(o, &c)
	}
	// A fault in the state comes first, since it may be what caused a refusal.
	return result, cmp.Or(o.err, err)
}

func callerOf(tx *rsm.Tx) string { return strings.ToValidUTF8(tx.Stamp().Caller(), "?") }

// applyEdit runs a command that makes a new state of the servers.
func (s *Service) applyEdit(o *observerTx, c *wire.MembershipCommand) ([]byte, error) {
	tx, old := o.tx, s.working
	e, by := old.edit(tx.Stamp().Index), callerOf(tx)

	var refusal error
	switch kind := c.GetKind().(type) {
	case *wire.MembershipCommand_Request:
		return s.applyRequest(o, e, kind.Request, caller{name: by})
	case *wire.MembershipCommand_Cancel:
		return s.applyCancel(tx, e, kind.Cancel, by)
	case *wire.MembershipCommand_Advice:
		if kind.Advice.GetRevision() != old.revision {
			return nil, rsm.Rejectf(errStale, "membership has changed since the policy looked")
		}
		return s.applyRequest(o, e, kind.Advice.GetRequest(), thePolicy)
	case *wire.MembershipCommand_Policy:
		e.policy = protocol.DecodePolicy(kind.Policy)
	case *wire.MembershipCommand_PolicySwap:
		if old.policy != protocol.DecodePolicy(kind.PolicySwap.GetExpected()) {
			return nil, rsm.Reject(protocol.ErrPolicyChanged)
		}
		e.policy = protocol.DecodePolicy(kind.PolicySwap.GetReplacement())
	case *wire.MembershipCommand_Admission:
		if err := rsm.CheckBuild(tx.Versions(), kind.Admission.GetClaim()); err != nil {
			return nil, rsm.Reject(err)
		}
		if refusal = e.admit(kind.Admission); refusal == nil && e.version == old.version {
			return nil, nil
		}
		if refusal == nil {
			refusal = o.checkApart(e.state)
		}
	case *wire.MembershipCommand_Step:
		if refusal = old.checkFresh(kind.Step); refusal == nil {
			e.advance(decodeStep(kind.Step), kind.Step.GetUnixTime())
		}
	default:
		return nil, errUnknownKind
	}
	if refusal != nil {
		return nil, rsm.Reject(refusal)
	}
	return nil, s.commit(tx, old, e)
}

var errUnknownKind = errors.New("the log holds a kind of membership command that this version does not know; upgrade this node")

func (s *Service) applyRequest(o *observerTx, e *edit, r *wire.MembershipRequest, by caller) ([]byte, error) {
	if r.GetKind() < wire.MembershipRequest_ADD || r.GetKind() > wire.MembershipRequest_REASSIGN {
		return nil, errUnknownKind
	}
	op, err := findOperation(o.view, r.GetKey())
	if err != nil {
		return nil, err
	}
	if op != nil {
		if err := op.checkRepeat(r); err != nil {
			return nil, rsm.Reject(err)
		}
		return proto.Marshal(op.status())
	}
	leaver, err := o.submit(e, r, by)
	if err != nil {
		return nil, rsm.Reject(err)
	}
	if leaver.exists() {
		if err := o.remove(leaver, by.name, r.GetReason()); err != nil {
			return nil, err
		}
	}
	return s.commitOperation(o.tx, e, r.GetKey())
}

// checkRepeat refuses r, which has op's key, unless it asks for the same.
func (op *operation) checkRepeat(r *wire.MembershipRequest) error {
	if op.digest != digest(r) {
		return rsm.Errorf(membership.ErrKeyReused, "the key %s was already used to %s; choose another", quote(op.key), op.request)
	}
	return nil
}

func (s *Service) applyCancel(tx *rsm.Tx, e *edit, key, by string) ([]byte, error) {
	op, err := findOperation(&tx.View, key)
	switch {
	case err != nil:
		return nil, err
	case op == nil:
		return nil, rsm.Reject(unknownOperation(key))
	case op.state == membership.Cancelled:
		return proto.Marshal(op.status())
	case op.state != membership.Running:
		return nil, rsm.Rejectf(membership.ErrTooLate, "the operation %s (%s) is already %s", quote(key), op.request, op.state)
	}
	if err := e.cancel(e.runningKey(key), by); err != nil {
		return nil, rsm.Reject(err)
	}
	return s.commitOperation(tx, e, key)
}

func (s *Service) commitOperation(tx *rsm.Tx, e *edit, key string) ([]byte, error) {
	if err := s.commit(tx, s.working, e); err != nil {
		return nil, err
	}
	return proto.Marshal(e.latest(key).status())
}

func describeCommand(c *wire.MembershipCommand) string {
	switch kind := c.GetKind().(type) {
	case *wire.MembershipCommand_Request:
		return protocol.Describe(kind.Request)
	case *wire.MembershipCommand_Advice:
		return protocol.Describe(kind.Advice.GetRequest())
	case *wire.MembershipCommand_Cancel:
		return "cancel " + quote(kind.Cancel)
	case *wire.MembershipCommand_Policy, *wire.MembershipCommand_PolicySwap:
		return "set the policy"
	case *wire.MembershipCommand_Admission:
		return "admit " + quote(kind.Admission.GetClaim().GetName())
	case *wire.MembershipCommand_Observer:
		if join := kind.Observer.GetJoin(); join != nil {
			return "admit the observer " + quote(join.GetClaim().GetName())
		}
		return "word from an observer"
	case *wire.MembershipCommand_Pruning:
		return fmt.Sprintf("prune %d observers", len(kind.Pruning.GetNameKeys()))
	case *wire.MembershipCommand_Step:
		return fmt.Sprintf("step from roster version %d", kind.Step.GetVersion())
	}
	return "unknown"
}

// errStale rejects what the leader decided on a state that has since changed.
var errStale = rsm.NewError("membership.stale", "planned on an older roster")
