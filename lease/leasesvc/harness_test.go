package leasesvc

import (
	"context"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/leaseproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/rsm/rsmtest"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
)

// owner is the service that attaches references in these tests.
const owner = rsm.KV

const electionTimeout = time.Second

// failer is what the harness needs of a test, a benchmark or a property.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

func must(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// handedBack is one call of the end hook that was committed.
type handedBack struct {
	id  lease.ID
	ref string
	at  rsm.Time
}

// replica is a service on a log of its own.
type replica struct {
	t       failer
	log     *rsmtest.Log
	service *Service
	*lease.Manager

	mu    sync.Mutex
	ended []handedBack
}

func newReplica(t failer) *replica {
	log, err := rsmtest.New(nil)
	must(t, err)
	r := &replica{t: t, log: log, Manager: NewManager(log)}
	r.restart()
	return r
}

// restart replaces the service with a new one, as a new process would.
func (r *replica) restart() {
	r.service = New()
	r.service.OnEnd(owner, func(tx *rsm.Tx, id lease.ID, ref []byte) error {
		call := handedBack{id, string(ref), tx.Now()}
		tx.AfterCommit(func() {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.ended = append(r.ended, call)
		})
		return nil
	})
	r.reload()
}

// reload has the same service load the state again, as after a snapshot.
func (r *replica) reload() {
	must(r.t, r.log.Restart(map[rsm.ServiceID]rsm.Service{rsm.Leases: r.service}))
}

func (r *replica) warm() (more bool) {
	more, err := r.log.Warm(rsm.Leases)
	must(r.t, err)
	return more
}

func (r *replica) warmWholly() {
	for more := true; more; {
		more = r.warm()
	}
}

func (r *replica) handedBack() []handedBack {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.ended)
}

func (r *replica) step(body []byte) rsmtest.Step {
	return r.log.Step(rsm.Command{Service: rsm.Leases, Body: body})
}

// apply commits one command that must not be rejected.
func (r *replica) apply(body []byte) *wire.LeaseResult {
	r.t.Helper()
	outcome := r.log.Commit(r.step(body))[0]
	must(r.t, outcome.Err)
	var result wire.LeaseResult
	must(r.t, proto.Unmarshal(outcome.Result, &result))
	return &result
}

// grant creates n leases with consecutive IDs, and returns the first.
func (r *replica) grant(n int, ttl time.Duration) lease.ID {
	first := lease.ID(r.apply(grantOf(min(n, leaseproto.MaxPerRequest), ttl)).GetFirstId())
	for n -= leaseproto.MaxPerRequest; n > 0; n -= leaseproto.MaxPerRequest {
		r.apply(grantOf(min(n, leaseproto.MaxPerRequest), ttl))
	}
	return first
}

func (r *replica) attachStep(id lease.ID, refs ...string) rsmtest.Step {
	return rsmtest.Step{Service: owner, Apply: func(tx *rsm.Tx) ([]byte, error) {
		for _, ref := range refs {
			if err := r.service.Attach(tx, id, []byte(ref)); err != nil {
				return nil, err
			}
		}
		return nil, nil
	}}
}

func (r *replica) attach(id lease.ID, refs ...string) error {
	return r.log.Commit(r.attachStep(id, refs...))[0].Err
}

// setCounters overwrites the stored counters, as a new epoch does, and restarts.
func (r *replica) setCounters(n counters) {
	must(r.t, r.log.Commit(rsmtest.Step{Service: rsm.Leases, Apply: func(tx *rsm.Tx) ([]byte, error) {
		return nil, new(codec).writeCounters(tx, n)
	}})[0].Err)
	r.restart()
}

func encode(m proto.Message) []byte {
	body, err := proto.Marshal(m)
	if err != nil {
		panic(err)
	}
	return body
}

func grantOf(n int, ttl time.Duration) []byte {
	return encode(&wire.LeaseCommand{Kind: kindGrant, TtlMillis: slices.Repeat([]uint64{leaseproto.ToMillis(ttl)}, n)})
}

func commandOf(kind wire.LeaseCommand_Kind, ids ...lease.ID) []byte {
	c := &wire.LeaseCommand{Kind: kind}
	for _, id := range ids {
		c.Ids = append(c.Ids, uint64(id))
	}
	return encode(c)
}

func idRange(first lease.ID, n int) []lease.ID {
	ids := make([]lease.ID, n)
	for i := range ids {
		ids[i] = first + lease.ID(i)
	}
	return ids
}

// cluster is replicas that apply the same entries at the same moment. It must be
// made inside a synctest bubble.
type cluster struct {
	t        failer
	replicas []*replica

	// latency is how long a leader's proposal takes.
	latency time.Duration

	mu       sync.Mutex // Orders the entries, and guards the rest.
	lose     func() bool
	inFlight map[uint64]bool
	flying   int
	stats    stats
}

// stats is what the leaders have proposed.
type stats struct {
	ticks, batches, lost int
	reaped               int // IDs in batches that were applied.
	doubled              int // IDs that were in two batches at once.
	mostFlying           int
}

func newCluster(t failer, size int) *cluster {
	c := &cluster{t: t, latency: time.Millisecond, inFlight: map[uint64]bool{}}
	for range size {
		c.replicas = append(c.replicas, newReplica(t))
	}
	return c
}

// each makes one entry of do, on every replica.
func (c *cluster) each(do func(*replica)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, r := range c.replicas {
		do(r)
	}
}

func (c *cluster) grant(n int, ttl time.Duration) (first lease.ID) {
	c.each(func(r *replica) { first = r.grant(n, ttl) })
	return first
}

// grantWatched grants a lease whose end shows in handedBack.
func (c *cluster) grantWatched(ttl time.Duration) (id lease.ID, deadline rsm.Time) {
	c.each(func(r *replica) {
		id, deadline = r.grant(1, ttl), r.log.Now().Add(ttl)
		must(c.t, r.attach(id, "watched"))
	})
	return id, deadline
}

func (c *cluster) seen() stats {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.stats
}

// lead starts a term on a replica, and returns the function that ends it.
func (c *cluster) lead(i int) (depose func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	service := c.replicas[i].service
	go func() { done <- service.RunLeader(ctx, &term{cluster: c}) }()
	return func() {
		cancel()
		must(c.t, <-done)
	}
}

// term is an [rsm.Term] of a cluster, with only the parts that leases use.
type term struct {
	rsm.Term
	*cluster
}

func (*term) ElectionTimeout() time.Duration { return electionTimeout }

func (t *term) Now() rsm.Time { return t.replicas[0].log.Now() }

func (t *term) Propose(ctx context.Context, body []byte) ([]byte, error) {
	var c wire.LeaseCommand
	if err := decodeCommand(body, &c); err != nil {
		return nil, rsm.Reject(err)
	}
	t.takeOff(c.GetIds())
	rsm.Sleep(ctx, t.latency)

	t.mu.Lock()
	defer t.mu.Unlock()
	t.land(c.GetIds())
	if t.lose != nil && t.lose() {
		t.stats.lost++
		return nil, rsm.ErrDeposed
	}
	// An entry may well commit although its term has just ended.
	for _, r := range t.replicas {
		if err := r.log.Commit(r.step(body))[0].Err; err != nil {
			return nil, err
		}
	}
	if c.GetKind() == kindTick {
		t.stats.ticks++
	} else {
		t.stats.batches++
		t.stats.reaped += len(c.GetIds())
	}
	return nil, ctx.Err()
}

func (c *cluster) takeOff(ids []uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, id := range ids {
		if c.inFlight[id] {
			c.stats.doubled++
		}
		c.inFlight[id] = true
	}
	c.flying += min(len(ids), 1)
	c.stats.mostFlying = max(c.stats.mostFlying, c.flying)
}

func (c *cluster) land(ids []uint64) {
	for _, id := range ids {
		delete(c.inFlight, id)
	}
	c.flying -= min(len(ids), 1)
}
