package membersvc

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/rsm/rsmtest"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/leasesvc"
	"github.com/quorate/quorate/membership"
)

// newJoin returns the join of a new process.
func newJoin(text string, tags ...*wire.Tag) *wire.ObserverJoin {
	name, _ := membership.ParseName(text)
	id, nonce := uuid.NewSHA1(uuid.Nil, []byte(name.Key())), uuid.New()
	return &wire.ObserverJoin{
		Claim: &wire.Claim{Name: name.String(), NameKey: name.Key(), Id: id[:], Disk: nonce[:], Tags: tags},
		Ttl:   int64(time.Hour), PruneAfter: int64(time.Hour), Patience: int64(time.Second),
	}
}

func processOf(j *wire.ObserverJoin) *wire.ObserverProcess {
	return &wire.ObserverProcess{NameKey: j.GetClaim().GetNameKey(), Nonce: j.GetClaim().GetDisk()}
}

func observerCommand(c *wire.ObserverCommand) *wire.MembershipCommand {
	return &wire.MembershipCommand{Kind: &wire.MembershipCommand_Observer{Observer: c}}
}

func joinCommand(j *wire.ObserverJoin) *wire.MembershipCommand {
	return observerCommand(&wire.ObserverCommand{Kind: &wire.ObserverCommand_Join{Join: j}})
}

func (c *cluster) tryObserver(j *wire.ObserverJoin) (*wire.ObserverAdmission, error) {
	answer, err := c.propose(joinCommand(j))
	if err != nil {
		return nil, err
	}
	admission := &wire.ObserverAdmission{}
	return admission, proto.Unmarshal(answer, admission)
}

func (c *cluster) observer(j *wire.ObserverJoin) *wire.ObserverAdmission {
	c.t.Helper()
	admission, err := c.tryObserver(j)
	c.must(err)
	return admission
}

func (c *cluster) send(command *wire.ObserverCommand) {
	c.t.Helper()
	_, err := c.propose(observerCommand(command))
	c.must(err)
}

func (c *cluster) reply(j *wire.ObserverJoin, probe uint64) {
	c.send(&wire.ObserverCommand{Kind: &wire.ObserverCommand_Reply{Reply: &wire.ObserverReply{Process: processOf(j), Probe: probe}}})
}

// addObservers admits n observers in one transaction.
func (c *cluster) addObservers(n int, tags ...*wire.Tag) {
	steps := make([]rsmtest.Step, n)
	for i := range steps {
		steps[i] = c.log.Step(rsm.Command{Service: rsm.Membership, Body: encoded(c.t, joinCommand(newJoin(fmt.Sprintf("o%06d", i), tags...)))})
	}
	for _, outcome := range c.log.Commit(steps...) {
		c.must(outcome.Err)
	}
}

func TestOnlyAReplyToALaterProbeKeepsAName(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		c := newCluster(t, "a")
		holder, refused, next := newJoin("o"), newJoin("O"), newJoin("o.")
		held := c.observer(holder).GetLease()

		refused.Probe = c.observer(refused).GetProbe()
		c.reply(holder, refused.GetProbe().GetPosition())
		time.Sleep(time.Minute)
		if _, err := c.tryObserver(refused); !errors.Is(err, membership.ErrNameTaken) {
			t.Fatalf("a claim that was answered: %v", err)
		}

		// None of these shows that the holder is running now: a repeat of its old reply, a reply from
		// another process, or a reply that was sent before the probe.
		c.reply(holder, 1<<40)
		next.Probe = c.observer(next).GetProbe()
		c.reply(holder, refused.GetProbe().GetPosition())
		c.reply(refused, next.GetProbe().GetPosition())
		time.Sleep(time.Second - time.Nanosecond)
		if c.observer(next).GetProbe() == nil {
			t.Fatal("the holder was displaced before its time was up")
		}
		time.Sleep(time.Nanosecond)
		if got := c.observer(next); !got.GetResumed() || got.GetLease() != held {
			t.Fatalf("the next process got %v, want lease %d", got, held)
		}

		// A probe of the previous holder does not count against the new one.
		if c.observer(refused).GetProbe().GetPosition() <= next.GetProbe().GetPosition() {
			t.Fatal("the new holder was not probed")
		}
	})
}

func TestRenewalSeesTheHandoverInItsOwnTransaction(t *testing.T) {
	c := newCluster(t, "a")
	first, second := newJoin("o"), newJoin("o")
	c.observer(first)
	step := func(command *wire.MembershipCommand) rsmtest.Step {
		return c.log.Step(rsm.Command{Service: rsm.Membership, Body: encoded(t, command)})
	}
	renewal := func(j *wire.ObserverJoin) rsmtest.Step {
		return step(observerCommand(&wire.ObserverCommand{Kind: &wire.ObserverCommand_Renew{Renew: processOf(j)}}))
	}
	outcomes := c.log.Commit(
		renewal(first), step(observerCommand(&wire.ObserverCommand{Kind: &wire.ObserverCommand_Release{Release: processOf(first)}})),
		step(joinCommand(second)), renewal(first), renewal(second))
	outcomes = append(outcomes, c.log.Commit(renewal(first), renewal(second))...)
	for i, want := range map[int]bool{0: true, 3: false, 4: true, 5: false, 6: true} {
		if renewed := len(outcomes[i].Result) > 0; renewed != want || outcomes[i].Err != nil {
			t.Errorf("command %d: renewed is %v, with %v", i, renewed, outcomes[i].Err)
		}
	}
	if len(c.service.unpublished) > 0 {
		t.Errorf("%v is taken for unpublished", c.service.unpublished)
	}
}

func TestPastTheLimitNewObserversAreRefusedAndTheRestServed(t *testing.T) {
	c := newCluster(t, "a")
	// Leave room for three observers.
	c.log.Commit(rsmtest.Step{Service: rsm.Membership, Apply: func(tx *rsm.Tx) ([]byte, error) {
		writeRecord(tx, observerHeaderKey, &wire.ObserverHeader{Count: 100_000 - 3})
		return nil, nil
	}})
	first := newJoin("first")
	c.observer(first)
	c.addObservers(2)
	leases := c.leases.Counts().Total
	if _, err := c.tryObserver(newJoin("late")); !errors.Is(err, rsm.ErrLimit) || !strings.Contains(err.Error(), "limit of 100000 observers") {
		t.Fatalf("one too many: %v", err)
	}
	if c.observer(first); c.leases.Counts().Total != leases {
		t.Fatalf("there are %d leases, want %d", c.leases.Counts().Total, leases)
	}
	c.started(c.Remove(t.Context(), "first"))
	c.observer(newJoin("late"))

	big := newJoin("big", &wire.Tag{Key: "k", Value: strings.Repeat("v", rsm.MaxTagBytes)})
	if err := rsmtest.CheckRemote(c.service, encoded(t, joinCommand(big))); !errors.Is(err, rsm.ErrLimit) {
		t.Fatalf("too many tags: %v", err)
	}
}

func TestRequestsThatNameAnObserver(t *testing.T) {
	c, ctx := newCluster(t, "a"), t.Context()
	c.observer(newJoin("o"))
	for name, request := range map[string]func() (*membership.Operation, error){
		"promote": func() (*membership.Operation, error) { return c.Promote(ctx, "O") },
		"replace": func() (*membership.Operation, error) { return c.Replace(ctx, "o", "b") },
		"next":    func() (*membership.Operation, error) { return c.Replace(ctx, "a", "o", membership.DryRun()) },
		"set":     func() (*membership.Operation, error) { return c.Set(ctx, []string{"a"}, []string{"o"}) },
	} {
		if _, err := request(); !errors.Is(err, membership.ErrNameTaken) {
			t.Errorf("%s: %v", name, err)
		}
	}
	if safe, _, err := c.CanStop(ctx, "o"); !safe || err != nil {
		t.Errorf("CanStop = %v, %v", safe, err)
	}
	if err := c.Transfer(ctx, "o"); !errors.Is(err, rsm.ErrInvalid) {
		t.Errorf("Transfer: %v", err)
	}
	effects := c.status(c.started(c.Remove(ctx, "o", membership.DryRun()))).Effects
	if roster, _ := c.List(ctx, membership.ServersOnly()); len(effects) != 1 || roster.Observers != 1 || len(roster.Members) != 1 {
		t.Errorf("a dry run has the effects %q, and leaves %+v", effects, roster)
	}

	before := c.log.Index()
	if op := c.started(c.Remove(ctx, "o", membership.WithKey("k"))); c.status(op).State != membership.Done || c.log.Index() != before+1 || c.leases.Counts().Total != 0 {
		t.Errorf("the removal is %s after %d entries, and leaves %d leases", c.status(op).State, c.log.Index()-before, c.leases.Counts().Total)
	}
	// A repeat under the key does not remove the next process.
	c.observer(newJoin("o"))
	c.started(c.Remove(ctx, "o", membership.WithKey("k")))
	if roster, _ := c.List(ctx); roster.Observers != 1 {
		t.Errorf("a repeated removal leaves %+v", roster)
	}
}

func TestObserversCostTheServersAndEachOtherNothing(t *testing.T) {
	written := func(c *cluster) int {
		tx := rsm.Begin(c.log.State())
		_, err := tx.Run(rsm.Membership, rsm.Stamp{}, func(tx *rsm.Tx) ([]byte, error) {
			return c.service.Apply(tx, encoded(t, joinCommand(newJoin("one-more"))))
		})
		c.must(err)
		return tx.Size()
	}
	few, many := newCluster(t, "a"), newCluster(t, "a")
	servers, woken := many.service.Roster()
	few.addObservers(200)
	many.addObservers(2000)
	select {
	case <-woken:
		t.Error("observers woke the planner, the beacons and the watchers of servers")
	default:
	}
	if many.roster() != servers {
		t.Error("observers made a new state of the servers")
	}
	if a, b := written(few), written(many); a != b {
		t.Errorf("a join writes %d bytes among 200, and %d among 2,000", a, b)
	}
}

// measured records the size of the largest answer, and breaks each watch after some messages.
type measured struct {
	rsm.Conn
	largest    int
	breakAfter func() int
}

func (m *measured) Query(ctx context.Context, q rsm.Query) ([]byte, error) {
	answer, err := m.Conn.Query(ctx, q)
	m.largest = max(m.largest, len(answer))
	return answer, err
}

func (m *measured) Watch(ctx context.Context, w rsm.Watch) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		left := m.breakAfter()
		for answer, err := range m.Conn.Watch(ctx, w) {
			if m.largest = max(m.largest, len(answer)); !yield(answer, err) {
				return
			}
			if left--; left == 0 {
				break
			}
		}
		yield(nil, rsm.ErrInterrupted)
	}
}

func TestLargeRosterComesInPagesAndWhole(t *testing.T) {
	const n = 1000
	c, ctx := newCluster(t, "z"), t.Context()
	c.addObservers(n, &wire.Tag{Key: "k", Value: strings.Repeat("v", rsm.MaxTagBytes-1)})
	limit := 1
	conn := &measured{Conn: c.log, breakAfter: func() int { limit *= 2; return limit }}
	listed, err := NewManager(conn).List(ctx)
	c.must(err)
	if len(listed.Members) != n+1 || listed.Observers != n || listed.Members[0].Name != "z" ||
		!slices.IsSortedFunc(listed.Members[1:], func(a, b membership.Member) int { return strings.Compare(a.Name, b.Name) }) {
		t.Fatalf("listed %d members, said to be %d observers", len(listed.Members), listed.Observers)
	}
	for event, err := range NewManager(conn).Watch(ctx) {
		if c.must(err); !reflect.DeepEqual(event.Roster, listed) {
			t.Errorf("a watch began with %d members, unlike the list", len(event.Roster.Members))
		}
		break
	}
	if conn.largest > pageBytes*5/4 || limit == 2 {
		t.Errorf("the largest message has %d bytes, and the last watch could take %d", conn.largest, limit)
	}
}

func TestWatcherThatFallsBehindTheObserversGetsTheRosterAgain(t *testing.T) {
	c, ctx := newCluster(t, "a"), t.Context()
	everyone, stop := iter.Pull2(c.Watch(ctx))
	defer stop()
	servers, stopServers := iter.Pull2(c.Watch(ctx, membership.ServersOnly()))
	defer stopServers()
	_, _, _ = everyone()
	_, _, _ = servers()

	const n = 2*maxObserverHistory + 1
	c.addObservers(n)
	if kept := len(c.service.observers.history); kept > 2*maxObserverHistory {
		t.Errorf("%d changes are kept for a watcher that does not read", kept)
	}
	if e, err, _ := everyone(); e.Type != membership.EventRoster || len(e.Roster.Members) != n+1 {
		t.Errorf("got %s with %d members, %v", e.Type, len(e.Roster.Members), err)
	}
	c.observer(newJoin("next"))
	if e, err, _ := everyone(); e.Type != membership.EventJoined || e.Member.Name != "next" {
		t.Errorf("got %+v, %v", e, err)
	}
	c.started(c.Add(ctx, "b"))
	if e, err, _ := servers(); e.Type != membership.EventGoal {
		t.Errorf("the watcher of servers got %s, %v", e.Type, err)
	}
}

// TestEventsAddUpToTheRoster has observers and servers come and go under the same
// few names, and a watcher whose stream keeps breaking follow them.
func TestEventsAddUpToTheRoster(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c, ctx := newCluster(t, "a"), context.Background()
		every := rapid.IntRange(1, 4).Draw(t, "messages between breaks")
		next, stop := iter.Pull2(NewManager(&measured{Conn: c.log, breakAfter: func() int { return every }}).Watch(ctx))
		defer stop()
		first, _, _ := next()
		told, version := map[uuid.UUID]membership.Member{first.Roster.Members[0].ID: first.Roster.Members[0]}, first.Roster.Version

		c.churnObservers(t)
		c.observer(newJoin("last"))
		for e := (membership.Event{}); e.Member.Name != "last"; {
			e, _, _ = next()
			_, known := told[e.Member.ID]
			taken := slices.ContainsFunc(slices.Collect(maps.Values(told)), func(m membership.Member) bool { return strings.EqualFold(m.Name, e.Member.Name) })
			if e.Type == membership.EventRoster || e.Roster.Version < version || e.Member.Name != "" && (known == (e.Type == membership.EventJoined) || !known && taken) {
				t.Fatalf("told %+v after version %d of %+v", e, version, told)
			}
			if version = e.Roster.Version; e.Type == membership.EventLeft {
				delete(told, e.Member.ID)
			} else if e.Member.Name != "" {
				told[e.Member.ID] = e.Member
			}
		}

		roster, err := c.List(ctx)
		c.must(err)
		up := 0
		for _, m := range roster.Members {
			if m.Role == membership.Observer && !reflect.DeepEqual(m, told[m.ID]) {
				t.Fatalf("the roster has %+v, and the watcher %+v", m, told[m.ID])
			}
			if m.Lease != 0 {
				up++
			}
		}
		if len(told) != len(roster.Members) || version != roster.Version || up != c.leases.Counts().Total || roster.Observers != len(c.service.observers.byKey) {
			t.Fatalf("the roster is %+v, with %d leases; the watcher has version %d of %+v", roster, c.leases.Counts().Total, version, told)
		}
		c.must(c.service.Load(rsm.NewView(c.log.State(), rsm.Membership, 0)))
		for e, err := range c.Watch(ctx) {
			if c.must(err); !reflect.DeepEqual(e.Roster, roster) {
				t.Fatalf("after a restart the roster is %+v, want %+v", e.Roster, roster)
			}
			break
		}
	})
}

// churnObservers takes random steps, of which any may be refused.
func (c *cluster) churnObservers(t *rapid.T) {
	ctx := context.Background()
	last, held := newJoin("x"), uint64(1)
	for range rapid.IntRange(1, 20).Draw(t, "steps") {
		name := rapid.SampledFrom([]string{"x", "X", "y", "z"}).Draw(t, "name")
		switch rapid.IntRange(0, 6).Draw(t, "step") {
		case 0, 1:
			c.send(&wire.ObserverCommand{Kind: &wire.ObserverCommand_Release{Release: processOf(last)}})
			j := newJoin(name)
			if j.Fresh = rapid.Bool().Draw(t, "fresh"); rapid.Bool().Draw(t, "renamed") {
				j.Claim.Id, j.IdRemembered = last.GetClaim().GetId(), true
			}
			if admission, _ := c.tryObserver(j); admission.GetLease() != 0 {
				last, held = j, admission.GetLease()
			}
		case 2:
			_ = leasesvc.NewManager(c.log).Revoke(ctx, lease.ID(held))
		case 3:
			c.send(&wire.ObserverCommand{Kind: &wire.ObserverCommand_Leave{Leave: processOf(last)}})
		case 4, 5:
			_, _ = c.Remove(ctx, name)
		default:
			if _, err := c.Add(ctx, name, membership.AsLearner()); err == nil && !c.state().member(strings.ToLower(name)).seated() {
				c.wipe(name)
				_ = c.join(name)
			}
		}
		c.run()
	}
}
