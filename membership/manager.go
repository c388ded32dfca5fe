package membership

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership/internal/protocol"
)

// Manager reads and changes a cluster's membership. It is safe for concurrent
// use.
//
// Wherever a method takes a name, it accepts any spelling of that name (see
// [Name.Key]) or the member's UUID. A method that starts an operation returns once
// the goal is edited. [Operation.Wait] returns once the roster matches it.
type Manager protocol.Client

func (m *Manager) conn() rsm.Conn { return (*protocol.Client)(m).Conn() }

// Add asks for name to be a voter, or with [AsLearner] a learner. It never
// demotes. Its node may be started before or after. An observer's name is refused
// with [ErrNameTaken], here and in every request but Remove.
func (m *Manager) Add(ctx context.Context, name string, options ...Option) (*Operation, error) {
	return m.start(ctx, wire.MembershipRequest_ADD, []string{name}, nil, options)
}

// Remove asks for name to leave, whether or not it is running. An observer is
// removed at once: its lease ends, what is attached to the lease is deleted, and its
// process stops.
func (m *Manager) Remove(ctx context.Context, name string, options ...Option) (*Operation, error) {
	return m.start(ctx, wire.MembershipRequest_REMOVE, []string{name}, nil, options)
}

// Replace asks for newName to take the role of oldName, which keeps that role until the newcomer
// has caught up. If both name the same member, Replace asks for that member to move to a new, empty
// data directory.
func (m *Manager) Replace(ctx context.Context, oldName, newName string, options ...Option) (*Operation, error) {
	return m.start(ctx, wire.MembershipRequest_REPLACE, []string{oldName, newName}, nil, options)
}

// Promote asks for a member to be a voter.
func (m *Manager) Promote(ctx context.Context, name string, options ...Option) (*Operation, error) {
	return m.start(ctx, wire.MembershipRequest_PROMOTE, []string{name}, nil, options)
}

// Demote asks for a member to be a learner.
func (m *Manager) Demote(ctx context.Context, name string, options ...Option) (*Operation, error) {
	return m.start(ctx, wire.MembershipRequest_DEMOTE, []string{name}, nil, options)
}

// Set asks for exactly these voters and learners. Once every newcomer has caught
// up, the voters change in one step, and the servers that are not listed leave.
func (m *Manager) Set(ctx context.Context, voters, learners []string, options ...Option) (*Operation, error) {
	return m.start(ctx, wire.MembershipRequest_SET, voters, learners, options)
}

func (m *Manager) start(ctx context.Context, kind wire.MembershipRequest_Kind, members, learners []string, opts []Option) (*Operation, error) {
	o := collect(opts)
	if o.learner {
		if kind != wire.MembershipRequest_ADD {
			return nil, rsm.NotApplied(rsm.Errorf(rsm.ErrInvalid, "AsLearner applies only to Add"))
		}
		kind = wire.MembershipRequest_ADD_LEARNER
	}
	refs, err := parseRefs(slices.Concat(members, learners)...)
	if err != nil {
		return nil, rsm.NotApplied(err)
	}
	r := &wire.MembershipRequest{Kind: kind, Members: refs[:len(members)], Learners: refs[len(members):], Reason: o.reason}
	r.Key = cmp.Or(o.key, "op-"+strings.ToLower(rand.Text()[:16])) // 80 random bits.
	if err := protocol.CheckLimits(r); err != nil {
		return nil, rsm.NotApplied(err)
	}
	if o.dryRun {
		status, err := query[wire.MembershipStatus](ctx, m.conn(), &wire.MembershipQuery{Kind: &wire.MembershipQuery_DryRun{DryRun: r}}, nil)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", protocol.Describe(r), rsm.Mark(err, rsm.ErrNotApplied))
		}
		op := m.newOperation(status)
		op.known.DryRun = true
		return op, nil
	}
	op, err := m.propose(ctx, &wire.MembershipCommand{Kind: &wire.MembershipCommand_Request{Request: r}})
	if errors.Is(err, rsm.ErrOutcomeUnknown) {
		return nil, fmt.Errorf("%s: %w; repeat it under the key %q to find out", protocol.Describe(r), err, r.GetKey())
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", protocol.Describe(r), err)
	}
	return op, nil
}

// Cancel withdraws a running operation: each name that it changed goes back to the role that it
// had, unless a later operation has changed that name since. A change of voters that has begun is
// not undone. Cancel fails with [ErrTooLate] if such a change is all that the operation has left to
// undo, or if the operation is done or superseded. Cancelling twice does no harm.
func (m *Manager) Cancel(ctx context.Context, key string) (*Operation, error) {
	if err := protocol.CheckKey(key); err != nil {
		return nil, rsm.NotApplied(err)
	}
	op, err := m.propose(ctx, &wire.MembershipCommand{Kind: &wire.MembershipCommand_Cancel{Cancel: key}})
	if err != nil {
		return nil, fmt.Errorf("cancel %q: %w", key, err)
	}
	return op, nil
}

// Operation returns the operation with the given key, or [ErrUnknownOperation].
func (m *Manager) Operation(ctx context.Context, key string) (*Operation, error) {
	if err := protocol.CheckKey(key); err != nil {
		return nil, err
	}
	status, err := query[wire.MembershipStatus](ctx, m.conn(), &wire.MembershipQuery{Kind: &wire.MembershipQuery_Operation{Operation: key}}, nil)
	if err != nil {
		return nil, err
	}
	return m.newOperation(status), nil
}

// Operations returns the status of every running operation and of the latest
// 10,000 to have ended, in the order in which they started.
func (m *Manager) Operations(ctx context.Context, options ...ReadOption) ([]Status, error) {
	var all []Status
	after := &wire.MembershipQuery_OperationsAfter{}
	for {
		page, err := query[wire.MembershipStatuses](ctx, m.conn(), &wire.MembershipQuery{Kind: after}, options)
		if err != nil {
			return nil, err
		}
		for _, status := range page.GetStatuses() {
			all, after.OperationsAfter = append(all, decodeStatus(status)), status.GetNumber()
		}
		if !page.GetMore() {
			return all, nil
		}
	}
}

// List returns the roster. If the observers take more than a megabyte, it reads them
// in pages at different moments, so one that is renamed meanwhile may be missed or
// listed twice. The first event of a [Manager.Watch] is always a consistent roster.
func (m *Manager) List(ctx context.Context, options ...ReadOption) (Roster, error) {
	q := &wire.MembershipQuery{Kind: &wire.MembershipQuery_EveryoneAfter{}}
	if collect(options).serversOnly {
		q.Kind = &wire.MembershipQuery_Roster{Roster: true}
	}
	page, err := query[wire.MembershipRoster](ctx, m.conn(), q, options)
	roster := decodeRoster(page)
	for err == nil && page.GetMoreAfter() != "" {
		q.Kind = &wire.MembershipQuery_EveryoneAfter{EveryoneAfter: page.GetMoreAfter()}
		page, err = query[wire.MembershipRoster](ctx, m.conn(), q, options)
		roster.Members = append(roster.Members, decodeRoster(page).Members...)
	}
	if err != nil {
		return Roster{}, err
	}
	return roster, nil
}

// Transfer transfers leadership to the named voter, and returns once that voter leads.
// It succeeds if the voter is already the leader. If the [Policy] prefers another voter,
// leadership returns there after the policy's usual wait.
func (m *Manager) Transfer(ctx context.Context, name string) error {
	refs, err := parseRefs(name)
	if err != nil {
		return err
	}
	voter, err := query[wire.Server](ctx, m.conn(), &wire.MembershipQuery{Kind: &wire.MembershipQuery_Voter{Voter: refs[0]}}, nil)
	if err == nil {
		err = m.conn().Transfer(ctx, rsm.Seat(voter.GetSeat()))
	}
	if err != nil {
		return fmt.Errorf("transfer leadership to %q: %w", name, err)
	}
	return nil
}

// CanStop says whether a healthy majority of the voters would be left if the
// named members all stopped now, and why. It reserves nothing: two callers that
// each ask about one member may both be told yes.
func (m *Manager) CanStop(ctx context.Context, names ...string) (safe bool, reason string, err error) {
	refs, err := parseRefs(names...)
	if err != nil {
		return false, "", err
	}
	q := &wire.MembershipQuery_CanStop{CanStop: &wire.MembershipRefs{Members: refs}}
	safety, err := query[wire.MembershipSafety](ctx, m.conn(), &wire.MembershipQuery{Kind: q}, nil)
	return safety.GetSafe(), safety.GetReason(), err
}

// Policy returns the cluster's policy.
func (m *Manager) Policy(ctx context.Context, options ...ReadOption) (Policy, error) {
	policy, err := query[wire.MembershipPolicy](ctx, m.conn(), &wire.MembershipQuery{Kind: &wire.MembershipQuery_Policy{Policy: true}}, options)
	return Policy(protocol.DecodePolicy(policy)), err
}

// SetPolicy replaces every rule of the cluster's policy. Operations that the old
// policy started keep running. To change only some rules, use [Manager.UpdatePolicy].
//
// A rule for the leader is refused while any voter or learner runs a release older than
// v0.2.0. So is a name ([ErrUnknownMember]) or a zone that is new to the policy and matches
// no server, unless one that has yet to join might: that is, the policy is Open, or the goal
// has that name or, for a zone, any newcomer.
func (m *Manager) SetPolicy(ctx context.Context, policy Policy) error {
	if err := protocol.Policy(policy).Check(); err != nil {
		return rsm.NotApplied(err)
	}
	_, err := m.propose(ctx, &wire.MembershipCommand{Kind: &wire.MembershipCommand_Policy{Policy: protocol.Policy(policy).Encode()}})
	return err
}

// UpdatePolicy atomically applies change to the cluster's policy, and returns the
// result. If another caller changes the policy in the meantime, change is called
// again on the newer one, so it must have no other effect. If it leaves the policy
// as it is, nothing is written.
//
// The write is refused, and changes nothing, while any voter or learner runs a
// release older than v0.2.0.
func (m *Manager) UpdatePolicy(ctx context.Context, change func(*Policy)) (Policy, error) {
	for {
		current, err := m.Policy(ctx)
		if err != nil {
			return Policy{}, rsm.NotApplied(err)
		}
		changed := current
		if change(&changed); changed == current {
			return current, nil
		}
		if err := protocol.Policy(changed).Check(); err != nil {
			return Policy{}, rsm.NotApplied(err)
		}
		swap := &wire.MembershipPolicySwap{Expected: protocol.Policy(current).Encode(), Replacement: protocol.Policy(changed).Encode()}
		switch _, err := m.propose(ctx, &wire.MembershipCommand{Kind: &wire.MembershipCommand_PolicySwap{PolicySwap: swap}}); {
		case err == nil:
			return changed, nil
		case !errors.Is(err, protocol.ErrPolicyChanged):
			return Policy{}, err
		}
	}
}

// parseRefs reads names and UUIDs. It computes each name's normalised form ([Name.Key]) here, in
// the sender, because replicas built with different Unicode tables might not agree on that form.
func parseRefs(texts ...string) ([]*wire.MembershipRef, error) {
	refs := make([]*wire.MembershipRef, len(texts))
	for i, text := range texts {
		if id, err := ParseID(text); err == nil {
			refs[i] = &wire.MembershipRef{Id: id[:]}
			continue
		}
		name, err := ParseName(text)
		if err != nil {
			return nil, err
		}
		refs[i] = &wire.MembershipRef{Name: name.text, NameKey: name.key}
	}
	return refs, nil
}
