package fsm_test

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/rsm/rsmtest"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease/leasesvc"
	"github.com/quorate/quorate/membership/membersvc"
	"github.com/quorate/quorate/raftnode/internal/enroll/fsm"
	"github.com/quorate/quorate/storage"
)

const (
	ms = time.Millisecond
	// timeout is every node's election timeout.
	timeout = time.Second
)

// world drives several nodes' state machines on one goroutine, with a simulated clock,
// network and disks. A seed determines the whole run.
type world struct {
	t      *testing.T
	random *rand.Rand
	now    time.Time
	agenda []action // Sorted by time.
	nodes  []*node
	// A message or a write takes up to maxDelay. A message is dropped with probability loss.
	maxDelay time.Duration
	loss     float64
	// dns maps a seed, or another spelling of an address, to addresses. Any other seed is an address.
	dns map[string][]string
	// stored holds every identity that a node has stored, and trace every call.
	stored []storage.Identity
	trace  []string
}

type action struct {
	at time.Time
	do func()
}

func newWorld(t *testing.T, seed uint64) *world {
	return &world{
		t: t, random: rand.New(rand.NewPCG(seed, 0)), now: time.Unix(1_800_000_000, 0),
		maxDelay: ms, dns: map[string][]string{},
	}
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) at(at time.Time, do func()) {
	i := slices.IndexFunc(w.agenda, func(a action) bool { return a.at.After(at) })
	if i < 0 {
		i = len(w.agenda)
	}
	w.agenda = slices.Insert(w.agenda, i, action{at, do})
}

func (w *world) soon(do func()) {
	w.at(w.now.Add(1+time.Duration(w.random.Int64N(int64(w.maxDelay)))), do)
}

// transmit runs deliver after a network delay, unless the message is lost.
func (w *world) transmit(deliver func()) {
	if w.random.Float64() >= w.loss {
		w.soon(deliver)
	}
}

// run advances the clock by d.
func (w *world) run(d time.Duration) {
	end := w.now.Add(d)
	for len(w.agenda) > 0 && !w.agenda[0].at.After(end) {
		next := w.agenda[0]
		if w.agenda = w.agenda[1:]; next.at.After(w.now) {
			w.now = next.at
		}
		next.do()
	}
	w.now = end
}

func (w *world) uuid() (id uuid.UUID) {
	for i := range id {
		id[i] = byte(w.random.Uint32())
	}
	return id
}

func address(name string) string { return name + ".test:7400" }

func addresses(names ...string) (list []string) {
	for _, name := range names {
		list = append(list, address(name))
	}
	return list
}

// cluster stands in for Raft: one membership service that all its members share.
type cluster struct {
	log     *rsmtest.Log
	members *membersvc.Service
	// leader is zero while the cluster has no quorum.
	leader rsm.Seat
	// suspended means that the replicas have diverged.
	suspended bool
	health    rsm.Health
}

func (w *world) emptyCluster() *cluster {
	c, leases := &cluster{}, leasesvc.New()
	c.members = membersvc.New(func() (rsm.Health, <-chan struct{}) { return c.health, nil }, leases, nil)
	var err error
	c.log, err = rsmtest.New(map[rsm.ServiceID]rsm.Service{rsm.Membership: c.members, rsm.Leases: leases})
	w.must(err)
	return c
}

// found returns the nodes of a cluster in a given epoch. They are serving, and the first leads.
func (w *world) found(id uuid.UUID, epoch uint64, names ...string) (nodes []*node) {
	c, record := w.emptyCluster(), &wire.Founding{}
	for i, name := range names {
		n := w.add(name)
		n.cluster = c
		n.disk = storage.Identity{
			Disk: n.disk.Disk, Member: w.uuid(), Name: name, Seat: uint64(i + 1), ClusterID: id, ClusterName: "quorate", Epoch: epoch,
		}
		n.boot()
		nodes, record.Founders = append(nodes, n), append(record.Founders, n.fsm.Claim())
	}
	c.log.Commit(rsmtest.Step{Service: rsm.Membership, Apply: func(tx *rsm.Tx) ([]byte, error) { return nil, c.members.Found(tx, record) }})
	c.leader = 1
	for _, n := range nodes {
		if epoch == 1 {
			var err error
			n.disk.Founding, err = proto.Marshal(record)
			w.must(err)
		}
		n.serve()
	}
	w.run(10 * ms)
	return nodes
}

// setLeader tells a cluster's running members of a new leader. Zero cuts them off.
func (w *world) setLeader(c *cluster, leader rsm.Seat) {
	c.leader = leader
	w.broadcast(c, fsm.LeaderChanged{Leader: leader, CutOff: leader == 0, Suspended: c.suspended})
}

func (w *world) broadcast(c *cluster, event fsm.Event) {
	for _, n := range w.nodes {
		if n.cluster == c && n.fsm != nil {
			n.step(event)
		}
	}
}

// addName adds a name to a cluster's goal, as an operator would.
func (w *world) addName(c *cluster, name string) {
	_, err := membersvc.NewManager(c.log).Add(w.t.Context(), name)
	w.must(err)
	w.broadcast(c, fsm.RosterChanged{})
}

// node is a host, with its directory and at most one running process.
type node struct {
	w       *world
	config  fsm.Config
	cluster *cluster
	disk    storage.Identity
	damage  error
	applied uint64
	asides  int // How many times its data was set aside.
	// unreachable drops the requests that are sent to the node.
	unreachable bool

	fsm      *fsm.Enrollment // Nil while the node is down.
	serving  bool
	lastTask fsm.TaskID
	running  map[fsm.TaskID]func(fsm.Done)
	greeted  []fsm.Greet
}

// add returns a node with a blank disk, which is not running yet.
func (w *world) add(name string, seeds ...string) *node {
	n := &node{w: w, cluster: w.emptyCluster(), disk: storage.Identity{Disk: w.uuid()}, config: fsm.Config{
		Claim: &wire.Claim{Name: name, NameKey: name, Address: address(name), Protocol: wire.Protocol},
		Seeds: addresses(seeds...), ElectionTimeout: timeout, FixedAddress: true, Rand: w.random,
	}}
	w.nodes = append(w.nodes, n)
	return n
}

// founders returns blank nodes that have each other as founders and as seeds.
func (w *world) founders(names ...string) (nodes []*node) {
	for _, name := range names {
		n := w.add(name, names...)
		n.config.Founders = names
		nodes = append(nodes, n)
	}
	return nodes
}

func (n *node) local() fsm.Local {
	local := fsm.Local{Identity: n.disk, Damage: n.damage, Applied: n.applied, Health: n.cluster.health, Serving: n.serving}
	local.Roster, _ = n.cluster.members.Roster()
	if n.serving {
		local.Peers = slices.DeleteFunc(local.Roster.Servers(), func(s *wire.Server) bool { return s.GetSeat() == n.disk.Seat })
	}
	return local
}

func (n *node) crash() { n.fsm, n.serving = nil, false }

func (n *node) wipe() {
	n.crash()
	n.disk, n.cluster = storage.Identity{Disk: n.w.uuid()}, n.w.emptyCluster()
}

// boot starts a new process, in place of any that is running.
func (n *node) boot() *node {
	n.crash()
	n.fsm, n.running = fsm.New(n.config, n.w.now, n.local()), map[fsm.TaskID]func(fsm.Done){}
	return n
}

// outcome is how a job ended, if it has.
type outcome struct {
	fsm.Done
	ended bool
}

func (n *node) start(job fsm.Job) *outcome {
	o := &outcome{}
	n.startThen(job, func(done fsm.Done) { *o = outcome{done, true} })
	return o
}

func (n *node) startThen(job fsm.Job, then func(fsm.Done)) {
	n.lastTask++
	n.running[n.lastTask] = then
	n.step(fsm.Start{Task: n.lastTask, Job: job})
}

func (n *node) seek() *outcome { return n.boot().start(fsm.Seek{}) }

func (n *node) serve() *outcome {
	n.serving = true
	n.step(fsm.LeaderChanged{Leader: n.cluster.leader, CutOff: n.cluster.leader == 0})
	return n.start(fsm.Serve{})
}

// dial has n hear from a member of another cluster, as when it refuses that member's stream.
func (n *node) dial(from *node) {
	n.step(fsm.Probed{By: &wire.Standing{Claim: from.fsm.Claim(), Cluster: from.fsm.Cluster(), Seat: from.disk.Seat}})
}

func (n *node) step(event fsm.Event) {
	for _, effect := range n.fsm.Step(n.w.now, n.local(), event) {
		switch effect := effect.(type) {
		case fsm.Call:
			n.call(effect)
		case fsm.Greet:
			n.greeted = append(n.greeted, effect)
		case fsm.Done:
			then := n.running[effect.Task]
			if then == nil {
				n.w.t.Fatalf("task %d ended twice", effect.Task)
			}
			delete(n.running, effect.Task)
			then(effect)
		}
	}
}

var errNoQuorum = errors.New("no quorum")

// call carries out a call, and returns its result unless the process has ended.
func (n *node) call(call fsm.Call) {
	w, process, returned := n.w, n.fsm, false
	w.trace = append(w.trace, fmt.Sprintf("%d %s %T", w.now.UnixNano(), n.config.Claim.GetName(), call.Request))
	reply := func(r fsm.Result) {
		if r.Call = call.ID; !returned && n.fsm == process {
			returned = true
			n.step(r)
		}
	}
	if !call.Deadline.IsZero() {
		w.at(call.Deadline, func() { reply(fsm.Result{Err: errors.New("no answer")}) })
	}
	// remote runs handle on whichever node is at an address when the request arrives.
	remote := func(address string, handle func(peer *node, respond func(fsm.Result))) {
		respond := func(r fsm.Result) { w.transmit(func() { reply(r) }) }
		w.transmit(func() {
			i := slices.IndexFunc(w.nodes, func(p *node) bool {
				return p.fsm != nil && slices.Contains(append(w.dns[address], address), p.config.Claim.GetAddress())
			})
			if i < 0 {
				respond(fsm.Result{Err: errors.New("nothing listens at " + address)})
			} else if !w.nodes[i].unreachable {
				handle(w.nodes[i], respond)
			}
		})
	}
	// write changes the disk after a delay, and reports that after another. A crash may come at any point.
	write := func(change func()) {
		w.soon(func() {
			if n.fsm == process {
				change()
				w.soon(func() { reply(fsm.Result{}) })
			}
		})
	}

	switch request := call.Request.(type) {
	case fsm.Resolve:
		found, ok := w.dns[request.Seed]
		if !ok {
			found = []string{request.Seed}
		}
		w.soon(func() { reply(fsm.Result{Addresses: found}) })
	case fsm.Probe:
		remote(request.Address, func(peer *node, respond func(fsm.Result)) {
			peer.step(fsm.Probed{By: request.Self})
			respond(fsm.Result{Standing: proto.CloneOf(peer.fsm.ProbeAnswer())})
		})
	case fsm.DialBack:
		remote(request.Address, func(peer *node, respond func(fsm.Result)) {
			respond(fsm.Result{Standing: proto.CloneOf(peer.fsm.ProbeAnswer())})
		})
	case fsm.Join:
		remote(request.Address, func(peer *node, respond func(fsm.Result)) {
			peer.startThen(fsm.AnswerClaim{Request: request.Request}, func(done fsm.Done) {
				respond(fsm.Result{Response: done.Response, Err: rsm.DecodeError(done.Response.GetFailure())})
			})
		})
	case fsm.ReadRoster:
		remote(request.Address, func(peer *node, respond func(fsm.Result)) {
			r := fsm.Result{Err: errNoQuorum}
			if peer.cluster.suspended {
				r.Err = rsm.ErrDiverged
			} else if request.Stale || peer.cluster.leader != 0 {
				r.Roster, r.Err = membersvc.NewManager(peer.cluster.log).List(w.t.Context())
				r.Roster.Leader = peer.local().Roster.Claim(peer.cluster.leader).GetName()
			}
			respond(r)
		})
	case fsm.Barrier:
		if n.cluster.leader != 0 {
			w.soon(func() { reply(fsm.Result{}) })
		}
	case fsm.ProposeClaim:
		w.soon(func() {
			command, err := request.Command(w.now)
			w.must(err)
			_, err = n.cluster.log.Propose(w.t.Context(), command)
			reply(fsm.Result{Err: err})
			w.broadcast(n.cluster, fsm.RosterChanged{})
		})
	case fsm.StoreIdentity:
		write(func() { n.disk, w.stored = request.Identity, append(w.stored, request.Identity) })
	case fsm.SetDataAside:
		write(func() {
			n.disk.Disk, n.disk.Seat, n.disk.Founding, n.disk.Tombstone = w.uuid(), 0, nil, nil
			n.damage, n.asides = nil, n.asides+1
		})
	}
}

// wantWaiting requires that the job is still running, and that the node's report has the given text.
func (n *node) wantWaiting(o *outcome, text string) {
	n.w.t.Helper()
	if report := n.fsm.Report(); o.ended || !strings.Contains(report.Waiting, text) {
		n.w.t.Fatalf("%s should be waiting for %q; its job is %+v, and its report %+v", n.config.Claim.GetName(), text, *o, report)
	}
}

// wantEnd requires that the job has ended with the given error, which may be nil.
func (n *node) wantEnd(o *outcome, want error) {
	n.w.t.Helper()
	if !o.ended || !errors.Is(o.Err, want) {
		n.w.t.Fatalf("%s should have ended with %v; its job is %+v, and its report %+v",
			n.config.Claim.GetName(), cmp.Or(want, errors.New("success")), *o, n.fsm.Report())
	}
}
