package faulttest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/quorate/quorate/membership"
)

// operator changes the membership, and checks the resulting roster.
type operator struct {
	w     *world
	asked int // How many requests have been made.
	// members has the hosts in the roster, once it has settled.
	members []string
	// ids has each host's UUID. It belongs to the watcher.
	ids map[string]uuid.UUID
}

func newOperator(w *world) *operator { return &operator{w: w, ids: map[string]uuid.UUID{}} }

// request makes a step's request, sometimes twice, as an unsure caller would.
func (o *operator) request(st step) {
	o.asked++
	key, earlier := fmt.Sprint("request-", o.asked), fmt.Sprint("request-", o.asked-1)
	for range 1 + st.count%2 {
		o.w.call(func(ctx context.Context, random *rand.Rand) {
			name, p := o.w.anyProcess(random)
			op, err := ask(ctx, p.Members(), st, key, earlier)
			if errors.Is(err, membership.ErrKeyReused) {
				o.w.violation("a repeat of %s was taken for another request: %v", key, err)
			}
			if op == nil {
				return
			}
			status, err := op.Status(ctx)
			if err == nil && status.State == membership.Running && status.WaitingFor == "" {
				o.w.violation("%s does not say what %s is waiting for: %+v", name, key, status)
			} else if errors.Is(err, membership.ErrUnknownOperation) {
				o.w.violation("%s has forgotten %s: %v", name, key, err)
			}
		})
	}
	switch st.action {
	case add, addLearner, replace:
		o.w.summon(st.other)
	case set:
		for _, name := range slices.Concat(st.voters, st.learners) {
			o.w.summon(name)
		}
	}
}

func ask(ctx context.Context, m *membership.Manager, st step, key, earlier string) (*membership.Operation, error) {
	with := membership.WithKey(key)
	switch st.action {
	case addLearner:
		return m.Add(ctx, st.other, with, membership.AsLearner())
	case remove:
		return m.Remove(ctx, st.host, with)
	case promote:
		return m.Promote(ctx, st.host, with)
	case demote:
		return m.Demote(ctx, strings.ToUpper(st.host), with)
	case replace:
		if st.host != st.other {
			return m.Replace(ctx, st.host, st.other, with)
		}
	case set:
		return m.Set(ctx, st.voters, st.learners, with)
	case cancel:
		return m.Cancel(ctx, earlier)
	case transfer:
		return nil, m.Transfer(ctx, st.other)
	}
	return m.Add(ctx, st.other, with)
}

func (o *operator) setPolicy(policy membership.Policy) {
	ctx, cancel := context.WithTimeout(o.w.open, time.Minute)
	defer cancel()
	if err := o.w.client.Load().Members().SetPolicy(ctx, policy); err != nil {
		o.w.t.Fatal(err)
	}
}

// watch checks that the roster never goes back to an earlier version, and that a host stays the
// same member when its name is respelled, its address changes, its disk is wiped or it is added
// back.
func (o *operator) watch(ctx context.Context, random *rand.Rand) {
	name, p := o.w.anyProcess(random)
	var version uint64
	for event, err := range p.Members().Watch(ctx) {
		if err != nil {
			return
		}
		if event.Roster.Version < version {
			o.w.violation("a watch through %s went from roster %d to %+v", name, version, event)
		}
		version = event.Roster.Version
		for _, m := range event.Roster.Members {
			if id, ok := o.ids[hostOf(m.Name)]; ok && id != m.ID {
				o.w.violation("%s has the ID %s, and had %s", m.Name, m.ID, id)
			}
			o.ids[hostOf(m.Name)] = m.ID
		}
	}
}

// settled reports whether the members are the goal, at their own addresses, and
// no operation is running.
func (o *operator) settled(ctx context.Context) bool {
	roster, rosterErr := o.w.client.Load().Members().List(ctx, membership.ServersOnly())
	ops, opsErr := o.w.client.Load().Members().Operations(ctx)
	if rosterErr != nil || opsErr != nil {
		return false
	}
	running := slices.ContainsFunc(ops, func(op membership.Status) bool { return op.State == membership.Running })
	o.members = nil
	for _, target := range roster.Goal {
		o.members = append(o.members, hostOf(target.Name))
	}
	return !roster.Joint && !running &&
		slices.EqualFunc(roster.Members, roster.Goal, func(m membership.Member, want membership.Target) bool {
			return m.Name == want.Name && m.Role == want.Role && m.Healthy && !m.ChangingDisk &&
				m.Address == o.w.cluster.Node(hostOf(m.Name)).Status().Address
		})
}

// finishWith makes a last request, which the final roster must match.
func (o *operator) finishWith(voters []string) {
	for _, name := range voters {
		o.w.summon(name)
	}
	ctx, cancel := context.WithTimeout(o.w.open, time.Minute)
	defer cancel()
	op, err := o.w.client.Load().Members().Set(ctx, voters, nil)
	if err == nil {
		err = op.Wait(ctx)
	}
	if err != nil {
		o.w.t.Fatalf("with all mended: %v", err)
	}
	o.w.await("the roster to settle", o.settled)
	if !slices.Equal(o.members, sorted(voters)) {
		o.w.violation("the members are %v, and the last request was for %v", o.members, voters)
	}
}
