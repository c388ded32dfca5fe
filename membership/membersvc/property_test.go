package membersvc

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/rsm/rsmtest"
	"github.com/quorate/quorate/lease/leasesvc"
	"github.com/quorate/quorate/membership"
)

// TestAnyRequestsEndAtTheLastGoal sends random, repeated and contradicting
// requests while machines come, fail and lose their disks. Once all are healed
// the roster is the goal, every operation has ended, and a second replica that
// batches and reloads at random holds the same state.
func TestAnyRequestsEndAtTheLastGoal(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := newCluster(t, machines[:rapid.IntRange(1, 4).Draw(t, "founders")]...)
		c.upgrade()
		m := &randomRun{cluster: c, keys: map[string]func() (*membership.Operation, error){}, ids: map[string]string{}}
		for range rapid.IntRange(1, 60).Draw(t, "events") {
			m.randomEvent(t)
			m.checkInvariants(t)
		}
		c.must(c.SetPolicy(context.Background(), membership.Policy{}))
		goal := roles(c.state())
		m.heal()
		m.checkInvariants(t)

		roster, err := c.List(context.Background())
		c.must(err)
		got := map[string]membership.Role{}
		for _, member := range roster.Members {
			got[member.Name] = member.Role
		}
		if !maps.Equal(got, goal) || roster.Joint || len(c.roster().Servers()) != len(goal) {
			t.Fatalf("the goal was %v, and the roster is\n%s", goal, dump(c.state()))
		}
		if running := c.state().running; len(running) > 0 {
			t.Fatalf("%s still runs:\n%s", running[0].request, dump(c.state()))
		}
		m.checkReplica(t)
	})
}

func TestALearnerThatIsReplacedTwiceLeavesFromProtocolTwo(t *testing.T) {
	for upgraded, want := range map[bool]membership.Role{false: learner, true: none} {
		c := newCluster(t, "a", "b", "c")
		if upgraded {
			c.upgrade()
		}
		c.started(c.Demote(t.Context(), "c"))
		c.run()
		c.started(c.Promote(t.Context(), "c"))
		c.started(c.Replace(t.Context(), "c", "d"))
		c.must(c.join("d"))
		c.step()
		c.step() // It gives d the vote.
		second := c.started(c.Replace(t.Context(), "c", "e"))
		c.must(c.join("e"))
		c.run()
		if goal := roles(c.state()); goal["c"] != want || goal["d"] != none || goal["e"] != voter || c.status(second).State != membership.Done {
			t.Errorf("upgraded: %v; the roster is\n%s", upgraded, dump(c.state()))
		}
	}
}

var machines = []string{"a", "b", "c", "d", "e", "f"}

func roles(s *state) map[string]membership.Role {
	goal := map[string]membership.Role{}
	for _, m := range s.members {
		if m.wanted() {
			goal[m.name] = m.goal.role
		}
	}
	return goal
}

type randomRun struct {
	*cluster
	// keys has a function that repeats each accepted request.
	keys map[string]func() (*membership.Operation, error)
	// ids holds the UUID that each name first had.
	ids map[string]string
}

func (m *randomRun) randomEvent(t *rapid.T) {
	ctx, name := context.Background(), rapid.SampledFrom(machines).Draw(t, "machine")
	config := m.log.Configuration()
	switch event := rapid.SampledFrom([]string{
		"request", "request", "request", "start", "start", "step", "step", "step", "run",
		"repeat", "cancel", "wipe", "twin", "ail", "elect", "policy",
	}).Draw(t, "event"); event {
	case "request":
		m.request(t, name)
	case "start":
		// A claim may be refused here, and the test goes on.
		_ = m.join(name)
	case "step":
		m.step()
	case "run":
		m.run()
	case "repeat", "cancel":
		if len(m.keys) == 0 {
			return
		}
		key, before := rapid.SampledFrom(slices.Sorted(maps.Keys(m.keys))).Draw(t, "key"), m.state()
		if event == "cancel" {
			if _, err := m.Cancel(ctx, key); err != nil && m.state() != before {
				t.Fatalf("%v, and yet the state changed", err)
			}
		} else if op := m.started(m.keys[key]()); op.Key != key || m.state() != before {
			t.Fatalf("repeating %s changed something", key)
		}
	case "wipe", "ail":
		if seat := m.seatOf(name); seat == m.leader {
			return
		} else if event == "wipe" {
			m.wipe(name)
		} else {
			m.ail(seat, rapid.SampledFrom([]ailment{{}, {lagging: true}, {down: true}, {down: true, silence: time.Hour}}).Draw(t, "ailment"))
		}
	case "twin":
		m.disks[name] = m.blank(name)
	case "elect":
		seat := rapid.SampledFrom(slices.Concat(config.Voters, config.Outgoing)).Draw(t, "leader")
		m.ail(seat, ailment{})
		m.elect(seat)
	case "policy":
		m.must(m.SetPolicy(ctx, rapid.SampledFrom([]membership.Policy{
			{}, {Open: true}, {Voters: 3}, {Open: true, Voters: 1, DeadAfter: time.Minute}, {DeadAfter: time.Minute, RemoveAfter: time.Minute},
		}).Draw(t, "policy")))
	}
}

// request sends a random request, and checks that the goal then says what it asked.
func (m *randomRun) request(t *rapid.T, name string) {
	ctx, key, before := context.Background(), fmt.Sprint("op", len(m.keys)), m.state()
	other := rapid.SampledFrom(machines).Draw(t, "other")
	expected := map[string][]membership.Role{}
	var send func(...membership.Option) (*membership.Operation, error)
	switch rapid.SampledFrom([]string{"add", "add learner", "remove", "promote", "demote", "replace", "replace", "set"}).Draw(t, "request") {
	case "add":
		expected[name], send = []membership.Role{voter}, func(o ...membership.Option) (*membership.Operation, error) { return m.Add(ctx, name, o...) }
	case "add learner":
		if expected[name] = []membership.Role{learner}; roles(before)[name] == voter {
			expected[name] = []membership.Role{voter}
		}
		send = func(o ...membership.Option) (*membership.Operation, error) {
			return m.Add(ctx, name, append(o, membership.AsLearner())...)
		}
	case "remove":
		expected[name], send = []membership.Role{none}, func(o ...membership.Option) (*membership.Operation, error) { return m.Remove(ctx, name, o...) }
	case "promote":
		expected[name], send = []membership.Role{voter}, func(o ...membership.Option) (*membership.Operation, error) { return m.Promote(ctx, name, o...) }
	case "demote":
		expected[name], send = []membership.Role{learner}, func(o ...membership.Option) (*membership.Operation, error) { return m.Demote(ctx, name, o...) }
	case "replace":
		expected[name] = []membership.Role{none}
		expected[other] = []membership.Role{voter, learner}
		send = func(o ...membership.Option) (*membership.Operation, error) { return m.Replace(ctx, name, other, o...) }
	case "set":
		lists := map[membership.Role][]string{}
		for _, name := range machines {
			role := rapid.SampledFrom([]membership.Role{voter, none, learner}).Draw(t, name)
			expected[name], lists[role] = []membership.Role{role}, append(lists[role], name)
		}
		send = func(o ...membership.Option) (*membership.Operation, error) {
			return m.Set(ctx, lists[voter], lists[learner], o...)
		}
	}

	dry, dryErr := send(membership.WithKey(key), membership.DryRun())
	if m.state() != before {
		t.Fatalf("a dry run changed the state")
	}
	op, err := send(membership.WithKey(key))
	if (err == nil) != (dryErr == nil) || err == nil && m.status(dry).State != m.status(op).State {
		t.Fatalf("the dry run gave %+v, %v; the request %+v, %v", dry, dryErr, op, err)
	}
	if err != nil {
		if !errors.Is(err, rsm.ErrNotApplied) || m.state() != before {
			t.Fatalf("%v: a refusal must change nothing, and say so", err)
		}
		return
	}
	m.keys[key] = func() (*membership.Operation, error) { return send(membership.WithKey(key)) }
	for name, allowed := range expected {
		if got := roles(m.state())[name]; !slices.Contains(allowed, got) {
			t.Fatalf("after %s the goal for %s is %v", m.status(op).Request, name, got)
		}
	}
}

// heal starts every machine, on another disk where the goal asks for one.
func (m *randomRun) heal() {
	m.observe(func() { clear(m.ailing) })
	for _, member := range m.state().members {
		if member.wanted() && member.targetSeat() == nil {
			if member.seated() {
				m.disks[member.name] = m.blank(member.name)
			}
			m.must(m.join(member.name))
		}
	}
	m.run()
}

func (m *randomRun) checkInvariants(t *rapid.T) {
	s := m.state()
	if !s.configuration().Equal(m.log.Configuration()) {
		t.Fatalf("Raft has %+v, and the roster is\n%s", m.log.Configuration(), dump(s))
	}
	if err := s.checkGoal(); err != nil {
		t.Fatalf("%v", err)
	}
	for id := rsm.Seat(1); id <= s.lastSeat; id++ {
		if (m.roster().Claim(id) == nil) == (m.roster().Tombstone(id) == nil) {
			t.Fatalf("seat %d must be either in the roster or tombstoned", id)
		}
	}
	for _, member := range s.members {
		votes := len(slices.DeleteFunc(slices.Clone(member.seats), func(st seat) bool { return st.role != voter }))
		if first, ok := m.ids[member.key]; votes > 1 || ok && member.seated() && first != member.id.String() {
			t.Fatalf("%s has two votes, or another UUID:\n%s", member.name, dump(s))
		} else if member.seated() {
			m.ids[member.key] = member.id.String()
		}
	}
	if health, _ := m.latest(); s.plan(health).idle() {
		for _, op := range s.running {
			if text := s.blocker(op, health); text == nextStep || text == finishingChange {
				t.Fatalf("the planner is idle, and %s waits for %s:\n%s", op.request, text, dump(s))
			}
		}
	}
}

// checkReplica replays the log in transactions of several commands, with
// restarts between them.
func (m *randomRun) checkReplica(t *rapid.T) {
	store, replica := &rsmtest.State{}, New(m.latest, leasesvc.New(), nil)
	m.must(storeProtocol(store))
	for entries := m.entries; len(entries) > 0; {
		n := min(rapid.IntRange(1, 8).Draw(t, "batch"), len(entries))
		tx := rsm.Begin(store)
		for _, e := range entries[:n] {
			_, err := tx.Run(rsm.Membership, e.stamp, func(tx *rsm.Tx) ([]byte, error) { return e.apply(replica, tx) })
			if !rsm.IsRejection(err) {
				m.must(err)
			}
		}
		m.must(tx.Flush(store))
		tx.Committed()
		if entries = entries[n:]; len(entries) == 0 || rapid.Bool().Draw(t, "restart") {
			before := memory(replica)
			m.must(replica.Load(rsm.NewView(store, rsm.Membership, 0)))
			if after := memory(replica); after != before {
				t.Fatalf("a restart changed memory from\n%s\nto\n%s", before, after)
			}
		}
	}
	if !store.Equal(m.log.State()) || memory(replica) != memory(m.service) {
		t.Fatalf("the replicas differ:\n%s\n%s", memory(replica), memory(m.service))
	}
}

// memory prints all that a service holds, without going through its records.
func memory(service *Service) string {
	roster, _ := service.Roster()
	applied := roster.state
	header := *applied
	header.members, header.running, header.tombstones = nil, nil, nil
	text := fmt.Sprintln(header, service.working == applied)
	for _, m := range applied.members {
		text += fmt.Sprintln(*m)
	}
	for _, op := range applied.running {
		text += fmt.Sprintln(*op)
	}
	for _, key := range slices.Sorted(maps.Keys(service.outcomes)) {
		text += fmt.Sprintln(*service.outcomes[key])
	}
	for _, t := range applied.tombstones {
		encoded, err := proto.Marshal(t.Tombstone)
		text += fmt.Sprintln(string(encoded), err, t.role)
	}
	return text
}
