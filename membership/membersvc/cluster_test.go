package membersvc

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/rsm/rsmtest"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease/leasesvc"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/membership/internal/protocol"
)

var soak = flag.Bool("soak", false, "run the long sweeps")

const electionTimeout = time.Second

// tester is what *testing.T and *rapid.T have in common.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
	Errorf(format string, args ...any)
}

// cluster is a real service and Manager on a log that commits at once, with
// fake machines. Its leader takes a step only when told to, unless the test
// calls lead.
type cluster struct {
	*membership.Manager
	t       tester
	conn    conn
	log     *rsmtest.Log
	service *Service
	leases  *leasesvc.Service
	// entries holds every command that was applied or rejected, for replay.
	entries []recorded
	// disks holds the claim of the disk that each machine now runs on.
	disks  map[string]*wire.Claim
	minted byte
	// protocol is that of new disks' claims.
	protocol uint32
	// planner is the current term's task. After [cluster.lead], it is stepped at every change.
	planner *leader
	leading bool
	// steps holds what the leader did, in words.
	steps []string
	// drops is how many changes of configuration are to be dropped with no error.
	drops int

	changed rsm.Signal
	mu      sync.Mutex // Guards the rest.
	health  rsm.Health
	leader  rsm.Seat
	ailing  map[rsm.Seat]ailment
}

type recorded struct {
	stamp rsm.Stamp
	apply func(*Service, *rsm.Tx) ([]byte, error)
}

// ailment is how a seat's health differs from that of a healthy seat.
type ailment struct {
	down, lagging bool
	silence       time.Duration
	// stuckAt, if not zero, is the last entry that the seat stores, though the
	// leader still takes it for healthy.
	stuckAt uint64
}

// recorder records each command before the service applies it.
type recorder struct {
	*Service
	c *cluster
}

func (r recorder) Apply(tx *rsm.Tx, command []byte) ([]byte, error) {
	r.c.entries = append(r.c.entries, recorded{tx.Stamp(), func(s *Service, tx *rsm.Tx) ([]byte, error) { return s.Apply(tx, command) }})
	return r.Service.Apply(tx, command)
}

// newCluster founds a cluster, which the first founder leads.
func newCluster(t tester, founders ...string) *cluster {
	t.Helper()
	c := &cluster{t: t, disks: map[string]*wire.Claim{}, ailing: map[rsm.Seat]ailment{}, protocol: 1}
	c.leases = leasesvc.New()
	c.service = New(c.latest, c.leases, nil)
	var err error
	c.log, err = rsmtest.New(map[rsm.ServiceID]rsm.Service{rsm.Membership: recorder{c.service, c}, rsm.Leases: c.leases})
	c.must(err)
	c.conn = conn{c.log, c}
	c.Manager = NewManager(c.conn)

	founding := &wire.Founding{}
	for _, name := range founders {
		founding.Founders = append(founding.Founders, c.wipe(name))
	}
	first := recorded{rsm.Stamp{Index: 1}, func(s *Service, tx *rsm.Tx) ([]byte, error) { return nil, s.Found(tx, founding) }}
	c.entries = append(c.entries, first)
	c.log.Commit(rsmtest.Step{Service: rsm.Membership, Apply: func(tx *rsm.Tx) ([]byte, error) { return first.apply(c.service, tx) }})
	c.elect(1)
	return c
}

// upgrade takes every machine, and then the cluster, to protocol 2.
func (c *cluster) upgrade() {
	c.protocol = 2
	for name, claim := range c.disks {
		c.disks[name] = proto.CloneOf(claim) // The founding record has the original.
		c.disks[name].Protocol = c.protocol
	}
	c.raiseProtocol()
}

func (c *cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatalf("%v", err)
	}
}

// started takes the results of a request that must be accepted.
func (c *cluster) started(op *membership.Operation, err error) *membership.Operation {
	c.t.Helper()
	c.must(err)
	return op
}

func (c *cluster) state() *state { return c.roster().state }

func (c *cluster) roster() RosterView {
	roster, _ := c.service.Roster()
	return roster
}

func (c *cluster) status(op *membership.Operation) membership.Status {
	c.t.Helper()
	status, err := op.Status(context.Background())
	c.must(err)
	return status
}

func (c *cluster) mint() []byte {
	c.minted++
	id := uuid.UUID{0: c.minted, 15: byte(len(c.entries)), 14: byte(len(c.entries) >> 8)}
	return id[:]
}

// blank returns the claim of a new disk.
func (c *cluster) blank(text string) *wire.Claim {
	c.t.Helper()
	name, err := membership.ParseName(text)
	c.must(err)
	return &wire.Claim{Name: name.String(), NameKey: name.Key(), Id: c.mint(), Disk: c.mint(), Address: name.Key() + ":7400", Protocol: c.protocol}
}

// wipe gives a machine a blank disk, and marks its old seat as down.
func (c *cluster) wipe(name string) *wire.Claim {
	if seat := c.seatOf(name); seat != 0 {
		c.ail(seat, ailment{down: true})
	}
	c.disks[name] = c.blank(name)
	return c.disks[name]
}

// seatOf returns the seat of a machine's present disk, or zero.
func (c *cluster) seatOf(name string) rsm.Seat {
	if c.disks[name] == nil {
		return 0
	}
	return c.roster().Judge(c.disks[name]).Seat
}

// join does what a node does when it starts. It claims a seat, on a blank disk if it was removed
// and added again. It gives up if a holder of its name answers.
func (c *cluster) join(name string) error {
	if c.disks[name] == nil {
		c.wipe(name)
	}
	v := c.roster().Judge(c.disks[name])
	if v.Tombstone != nil && v.Wanted {
		v = c.roster().Judge(c.wipe(name))
	}
	if v.Waiting != "" {
		return errors.New("waits: " + v.Waiting)
	}
	var probed []rsm.Seat
	health, _ := c.latest()
	for _, holder := range v.Holders {
		if health.Seats[rsm.Seat(holder.GetSeat())].Answering {
			return fmt.Errorf("refused: seat %d answers", holder.GetSeat())
		}
		probed = append(probed, rsm.Seat(holder.GetSeat()))
	}
	return c.admit(c.disks[name], probed...)
}

func (c *cluster) admit(claim *wire.Claim, probed ...rsm.Seat) error {
	command, err := ClaimCommand(claim, probed, time.Now())
	if err == nil {
		_, err = c.conn.Propose(context.Background(), command)
	}
	return err
}

func (c *cluster) latest() (rsm.Health, <-chan struct{}) {
	changed := c.changed.Changed()
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.health, changed
}

// observe runs change, and publishes the health that results.
func (c *cluster) observe(change func()) {
	defer c.stepTask()
	c.mu.Lock()
	defer c.changed.Notify()
	defer c.mu.Unlock()
	change()
	if c.health = (rsm.Health{}); c.leader == 0 {
		return
	}
	s := c.state()
	c.health = rsm.Health{Leader: c.leader, Commit: s.index, Seats: map[rsm.Seat]rsm.Progress{}}
	for _, st := range s.seats() {
		a := c.ailing[st.id]
		p := rsm.Progress{Answering: !a.down, CaughtUp: !a.down && !a.lagging, Silence: a.silence, Match: a.stuckAt}
		if p.CaughtUp && a.stuckAt == 0 {
			p.Match = s.index
		}
		if p.Applied = p.Match; st.role != none {
			c.health.Seats[st.id] = p
		}
	}
}

func (c *cluster) ail(seat rsm.Seat, a ailment) { c.observe(func() { c.ailing[seat] = a }) }

// elect starts a new term, or with zero leaves the cluster without a leader.
func (c *cluster) elect(seat rsm.Seat) {
	c.observe(func() { c.leader, c.planner = seat, &leader{Leadership: leadership(seat), service: c.service} })
}

// step lets the leader make at most one request, and reports whether it did.
func (c *cluster) step() bool {
	c.t.Helper()
	if c.moment().Health.Leader == 0 {
		return false
	}
	request, err := c.planner.next(c.moment(), c.state())
	if c.must(err); request != nil {
		c.must(c.carryOut(request))
	}
	return request != nil
}

func leadership(seat rsm.Seat) rsm.Leadership {
	return rsm.Leadership{Seat: seat, ElectionTimeout: electionTimeout, Rand: rand.New(rand.NewPCG(rand.Uint64(), 0))}
}

func (c *cluster) moment() rsm.Moment {
	health, _ := c.latest()
	return rsm.Moment{Time: time.Now(), Clock: c.log.Now(), Health: health}
}

// lead starts the first founder's task, which from then on is stepped as a node would step it.
func (c *cluster) lead() {
	c.planner, _ = c.service.Lead(leadership(1))[0].(*leader)
	c.leading = true
	c.stepTask()
}

// stepTask steps the leader's task until it has no request and no timer. It sleeps for each timer.
func (c *cluster) stepTask() {
	if !c.leading {
		return
	}
	c.leading = false // The task's own requests must not call this again.
	defer func() { c.leading = true }()
	for events := []rsm.TaskEvent{rsm.StateChanged{}, rsm.HealthChanged{}}; len(events) > 0; {
		effects, err := c.planner.Step(c.moment(), events[0])
		c.must(err)
		switch events = events[1:]; {
		case effects.Request != nil:
			if len(events) > 0 && events[len(events)-1] != (rsm.HealthChanged{}) {
				c.t.Fatalf("the task made a request before its last one was done")
			}
			events = []rsm.TaskEvent{rsm.StateChanged{}, rsm.HealthChanged{}, rsm.RequestDone{Err: c.carryOut(effects.Request)}}
		case len(events) == 0 && !effects.WakeAt.IsZero():
			time.Sleep(time.Until(effects.WakeAt))
			events = []rsm.TaskEvent{rsm.TimerFired{}}
		}
	}
}

// carryOut does what the leader asks, and fails the test if that is unsafe.
func (c *cluster) carryOut(r *rsm.TaskRequest) error {
	health, from := c.moment().Health, c.log.Configuration()
	if r.TransferTo != 0 {
		if fault := unsafeTransfer(from, r.TransferTo, health); fault != "" {
			c.t.Errorf("transfer to seat %d under %+v: %s", r.TransferTo, health, fault)
		}
		c.steps = append(c.steps, "transfer leadership to "+label(c.state(), r.TransferTo))
		c.elect(r.TransferTo)
		return nil
	}
	if r.Configuration != nil && c.drops > 0 {
		c.drops--
		return nil
	}
	target, words := *cmp.Or(r.Configuration, &from), c.tell(r.Command)
	if fault := unsafeChange(from, target, health, c.state().priorities()); fault != "" {
		c.t.Errorf("%s, from %+v to %+v under %+v: %s", words, from, target, health, fault)
	}
	if _, err := c.conn.Propose(context.Background(), rsm.Command{Service: rsm.Membership, Body: r.Command}); err != nil {
		return err
	}
	if got := c.log.Configuration(); !got.Equal(target) {
		c.t.Errorf("%s: proposed %+v and applied %+v", words, target, got)
	}
	c.steps = append(c.steps, words)
	return nil
}

// run lets the leader act until it has nothing left to do.
func (c *cluster) run() {
	c.t.Helper()
	for n := 0; c.step(); n++ {
		if n > 50 {
			c.t.Fatalf("the leader never runs out of steps: %q", c.taken())
		}
	}
}

// taken returns the steps since the last call.
func (c *cluster) taken() []string {
	steps := c.steps
	c.steps = nil
	return steps
}

// conn is the log as an [rsm.Conn]. It updates health after each command, and can transfer leadership.
type conn struct {
	*rsmtest.Log
	c *cluster
}

func (c conn) Propose(ctx context.Context, command rsm.Command) ([]byte, error) {
	defer c.c.observe(func() {})
	return c.Log.Propose(ctx, command)
}

func (c conn) Transfer(_ context.Context, to rsm.Seat) error {
	c.c.elect(to)
	return nil
}

// unsafeChange says which rule a change of configuration breaks, or "". It is
// the tests' own statement of the rules, and shares no code with the planner.
func unsafeChange(from, to rsm.Configuration, h rsm.Health, priorities rsm.Priorities) string {
	most := func(seats []rsm.Seat, caughtUp bool) bool {
		n := 0
		for _, id := range seats {
			if p := h.Seats[id]; p.Answering && (p.CaughtUp || !caughtUp) {
				n++
			}
		}
		return 2*n > len(seats)
	}
	switch {
	case !most(from.Voters, false) || from.Joint() && !most(from.Outgoing, false):
		return "the members that answer cannot commit it"
	case len(to.Voters) > protocol.MaxVoters:
		return "too many voters"
	case from.Equal(to):
		return ""
	case !slices.Contains(to.Voters, h.Leader) && !slices.Contains(to.Outgoing, h.Leader):
		return "the leader loses its vote"
	case from.Joint() && !to.Equal(rsm.Configuration{Voters: from.Voters, Learners: from.Learners}):
		return "it does more than leave the joint configuration"
	case !to.Joint() && !slices.Equal(from.Voters, to.Voters):
		return "the voters change without a joint configuration"
	case !to.Joint():
		return ""
	case !slices.Equal(to.Outgoing, from.Voters):
		return "the outgoing half is not the old voters"
	case !most(to.Voters, true) || !most(to.Outgoing, true):
		return "a half has no healthy majority"
	}
	for _, id := range to.Voters {
		stays, well := slices.Contains(from.Voters, id), h.Seats[id].Answering && h.Seats[id].CaughtUp
		if !stays && (!well || !slices.Contains(from.Learners, id)) {
			return "a seat gets a vote without being a healthy learner"
		}
		if stays && well && priorities[id] != rsm.LastResort && !slices.Contains(to.Voters, h.Leader) {
			return "the leader should have transferred leadership first"
		}
	}
	for _, id := range from.Voters {
		if !slices.Contains(to.Voters, id) && !slices.Contains(to.Learners, id) {
			return "a voter is dropped without being demoted"
		}
	}
	return ""
}

func unsafeTransfer(c rsm.Configuration, to rsm.Seat, h rsm.Health) string {
	if p := h.Seats[to]; to == h.Leader || !slices.Contains(c.Voters, to) || !p.Answering || !p.CaughtUp {
		return "it is not another, healthy voter"
	}
	return ""
}

// propose commits a command that a Manager cannot send.
func (c *cluster) propose(command *wire.MembershipCommand) ([]byte, error) {
	return c.conn.Propose(context.Background(), rsm.Command{Service: rsm.Membership, Body: encoded(c.t, command)})
}

// newRequest returns a request with the key "k", for names that are in lower case or for someID.
func newRequest(kind wire.MembershipRequest_Kind, names ...string) *wire.MembershipRequest {
	r := &wire.MembershipRequest{Kind: kind, Key: "k"}
	for _, name := range names {
		ref := &wire.MembershipRef{Name: name, NameKey: name}
		if id, err := uuid.Parse(name); err == nil {
			ref = &wire.MembershipRef{Id: id[:]}
		}
		r.Members = append(r.Members, ref)
	}
	return r
}
