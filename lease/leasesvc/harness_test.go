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

// attacher is the service that attaches references in these tests.
const attacher = rsm.KV

const electionTimeout = time.Second

// batchSize is about how many leases without attachments fill a batch.
const batchSize = batchCost / leaseCost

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

// released is one call of the end hook that was committed.
type released struct {
	id  lease.ID
	ref string
	at  rsm.Time
}

// replica is a service on a log of its own.
type replica struct {
	t       failer
	log     *rsmtest.Log
	service *Service
	applier applier
	*lease.Manager

	mu    sync.Mutex
	ended []released
}

// applier is a service through which a test hears of commits, and runs code between them.
type applier struct {
	rsm.Service
	committed chan struct{}
	clock     rsm.Time // The time of the last commit.
	job       func()
}

func (*applier) Load(*rsm.View) error { return nil }

func (a *applier) Committed(now rsm.Time) {
	a.clock = now
	rsm.Poke(a.committed)
}

func (a *applier) Warm(*rsm.View) (bool, error) {
	a.job()
	return false, nil
}

func newReplica(t failer) *replica { return newReplicaAt(t, wire.Protocol) }

func newReplicaAt(t failer, protocol uint32) *replica {
	log, err := rsmtest.New(nil)
	must(t, err)
	r := &replica{t: t, log: log, Manager: NewManager(log)}
	r.applier.committed = make(chan struct{}, 1)
	r.setProtocol(protocol)
	r.restart()
	return r
}

func (r *replica) setProtocol(protocol uint32) {
	must(r.t, r.log.State().Set(rsm.StoredKey(rsm.Core, []byte(rsm.VersionsKey)), rsm.Encode(&wire.Versions{Protocol: protocol})))
}

// view reads the state as of the last commit.
func (r *replica) view() *rsm.View { return rsm.NewView(r.log.State(), rsm.Leases, r.applier.clock) }

// journalLength returns how many records of the renewal journal are stored.
func (r *replica) journalLength() (n int) {
	for range r.view().Prefix([]byte{journalSpace}) {
		n++
	}
	return n
}

// restart replaces the service with a new one, as a new process would.
func (r *replica) restart() {
	r.service = New()
	r.service.OnEnd(attacher, func(tx *rsm.Tx, id lease.ID, ref []byte) error {
		call := released{id, string(ref), tx.Now()}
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
	must(r.t, r.log.Restart(map[rsm.ServiceID]rsm.Service{rsm.Leases: r.service, rsm.Core: &r.applier}))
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

func (r *replica) released() []released {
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
	return rsmtest.Step{Service: attacher, Apply: func(tx *rsm.Tx) ([]byte, error) {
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

// setCounters overwrites the stored last ID and count, as a new epoch does, and restarts.
func (r *replica) setCounters(to counters) {
	n := readCounters(r.view())
	n.lastID, n.count = to.lastID, to.count
	must(r.t, r.log.Commit(rsmtest.Step{Service: rsm.Leases, Apply: func(tx *rsm.Tx) ([]byte, error) {
		new(codec).writeCounters(tx, n)
		return nil, nil
	}})[0].Err)
	r.restart()
}

func grantOf(n int, ttl time.Duration) []byte {
	return rsm.Encode(&wire.LeaseCommand{Kind: kindGrant, TtlMillis: slices.Repeat([]uint64{leaseproto.ToMillis(ttl)}, n)})
}

func commandOf(kind wire.LeaseCommand_Kind, ids ...lease.ID) []byte {
	c := &wire.LeaseCommand{Kind: kind}
	for _, id := range ids {
		c.Ids = append(c.Ids, uint64(id))
	}
	return rsm.Encode(c)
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

// each runs do on every replica, with no other entry in between.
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

// grantWatched grants a lease with a reference, so that its end is recorded in released.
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
	var work sync.WaitGroup
	work.Go(func() { c.runReaper(ctx, c.replicas[i], &work) })
	return func() {
		cancel()
		work.Wait()
	}
}

// runReaper steps r's reaper and carries out its effects, as a leader does.
func (c *cluster) runReaper(ctx context.Context, r *replica, work *sync.WaitGroup) {
	var (
		task    = r.service.Lead(rsm.Leadership{})[0]
		event   = rsm.TaskEvent(rsm.StateChanged{})
		done    = make(chan error, 1)
		effects rsm.TaskEffects
		clock   rsm.Time
	)
	r.applier.job = func() {
		var err error
		clock = r.applier.clock
		effects, err = task.Step(rsm.Moment{Time: time.Now(), Clock: clock}, event)
		must(c.t, err)
	}
	for {
		_, _ = r.log.Warm(rsm.Core)
		if event == (rsm.Deposed{}) {
			return
		}
		if request := effects.Request; request != nil {
			work.Go(func() {
				if rsm.Sleep(ctx, time.Until(request.NotBefore)) {
					done <- c.propose(ctx, request.Command)
				}
			})
		}
		var wake, tick <-chan time.Time
		if !effects.WakeAt.IsZero() {
			wake = time.After(time.Until(effects.WakeAt))
		}
		if effects.ClockDue != 0 {
			due := min(max(effects.ClockDue, clock.Add(2*time.Millisecond)), clock.Add(electionTimeout/3))
			tick = time.After(due.Sub(r.log.Now()))
		}
		event = rsm.StateChanged{}
		select {
		case <-r.applier.committed:
		case <-tick:
			c.each(func(r *replica) { r.log.Commit() })
			c.mu.Lock()
			c.stats.ticks++
			c.mu.Unlock()
		case <-wake:
			event = rsm.TimerFired{}
		case err := <-done:
			event = rsm.RequestDone{Err: err}
		case <-ctx.Done():
			event = rsm.Deposed{}
		}
	}
}

// propose commits a reaper's command on every replica, unless it is lost.
func (c *cluster) propose(ctx context.Context, body []byte) error {
	var command wire.LeaseCommand
	if err := decodeCommand(body, &command); err != nil || command.GetKind() != kindReap {
		return rsm.Rejectf(rsm.ErrInvalid, "the reaper proposed %x", body)
	}
	c.noteSent(command.GetIds())
	rsm.Sleep(ctx, c.latency)

	c.mu.Lock()
	defer c.mu.Unlock()
	c.noteAnswered(command.GetIds())
	if c.lose != nil && c.lose() {
		c.stats.lost++
		return rsm.ErrDeposed
	}
	// An entry may well commit although its term has just ended.
	for _, r := range c.replicas {
		if err := r.log.Commit(r.step(body))[0].Err; err != nil {
			return err
		}
	}
	c.stats.batches++
	c.stats.reaped += len(command.GetIds())
	return ctx.Err()
}

func (c *cluster) noteSent(ids []uint64) {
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

func (c *cluster) noteAnswered(ids []uint64) {
	for _, id := range ids {
		delete(c.inFlight, id)
	}
	c.flying -= min(len(ids), 1)
}
