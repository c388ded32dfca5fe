package leasesvc

import (
	"cmp"
	"errors"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/quorate/quorate/internal/leaseproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/rsm/rsmtest"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
)

// plainLease is a lease as the model has it. Its refs are never changed in place.
type plainLease struct {
	deadline rsm.Time
	ttl      time.Duration
	refs     []string
	alias    int64
}

// model is the rules for leases, written as plainly as can be.
type model struct {
	leases  map[lease.ID]plainLease
	lastID  lease.ID
	reaped  uint64
	revoked uint64
	ended   []released
}

func (m model) clone() model {
	return model{maps.Clone(m.leases), m.lastID, m.reaped, m.revoked, slices.Clone(m.ended)}
}

func (m *model) status(id lease.ID, now rsm.Time) wire.LeaseStatus {
	switch l, ok := m.leases[id]; {
	case ok && now < l.deadline:
		return wire.LeaseStatus_LEASE_STATUS_OK
	case ok:
		return wire.LeaseStatus_LEASE_STATUS_OVERDUE
	case 0 < id && id <= m.lastID:
		return wire.LeaseStatus_LEASE_STATUS_ENDED
	}
	return wire.LeaseStatus_LEASE_STATUS_UNKNOWN
}

func (m *model) end(id lease.ID, now rsm.Time) {
	for _, ref := range slices.Sorted(slices.Values(m.leases[id].refs)) {
		m.ended = append(m.ended, released{id, ref, now})
	}
	delete(m.leases, id)
}

func (m *model) apply(kind wire.LeaseCommand_Kind, ids []lease.ID, now rsm.Time) *wire.LeaseResult {
	result := &wire.LeaseResult{}
	for _, id := range ids {
		l, exists := m.leases[id]
		status := m.status(id, now)
		switch {
		case kind == kindRenew && status == wire.LeaseStatus_LEASE_STATUS_OK:
			m.leases[id] = plainLease{now.Add(l.ttl), l.ttl, l.refs, l.alias}
		case kind == kindRevoke && exists, kind == kindReap && status == wire.LeaseStatus_LEASE_STATUS_OVERDUE:
			m.end(id, now)
			if kind == kindReap {
				m.reaped++
			} else {
				m.revoked++
			}
			status = wire.LeaseStatus_LEASE_STATUS_OK
		}
		if kind != kindReap {
			result.Statuses = append(result.Statuses, status)
		}
		if kind == kindRenew {
			result.TtlMillis = append(result.TtlMillis, leaseproto.ToMillis(l.ttl))
		}
	}
	return result
}

// trial drives two replicas and the model alike. One replica is restarted at
// random; the other never is.
type trial struct {
	restarted, steady *replica
	model             model
	ids               []lease.ID // Some IDs worth asking about.
	epochs            int
	// raisedAt is the last ID that was given out below protocol 2, or the greatest ID until the raise.
	raisedAt lease.ID
}

// action is one command: how a replica runs it, and what should come of it.
type action struct {
	step     func(*replica) rsmtest.Step
	result   *wire.LeaseResult
	rejected error
}

func (tr *trial) now() rsm.Time { return tr.steady.log.Now() }

func (tr *trial) drawID(t *rapid.T) lease.ID { return rapid.SampledFrom(tr.ids).Draw(t, "id") }

func (tr *trial) drawGrant(t *rapid.T) action {
	n := rapid.SampledFrom([]int{1, 1, 2, 30, blockSize}).Draw(t, "leases")
	ttl := rapid.SampledFrom([]time.Duration{lease.MinTTL, time.Second, time.Hour}).Draw(t, "ttl")
	first := tr.model.lastID + 1
	for _, id := range idRange(first, n) {
		tr.model.leases[id], tr.model.lastID = plainLease{tr.now().Add(ttl), ttl, nil, 0}, id
	}
	tr.ids = append(tr.ids, first, tr.model.lastID)
	return action{
		step:   func(r *replica) rsmtest.Step { return r.step(grantOf(n, ttl)) },
		result: &wire.LeaseResult{FirstId: uint64(first)},
	}
}

// drawForEtcd draws a command about an alias. Aliases are negative here, so they are never in the counter's way.
func (tr *trial) drawForEtcd(t *rapid.T) action {
	alias, kind := rapid.Int64Range(-3, -1).Draw(t, "alias"), rapid.SampledFrom([]wire.LeaseCommand_Kind{kindRenew, kindRevoke}).Draw(t, "kind")
	for id, l := range tr.model.leases {
		if l.alias == alias {
			result := tr.model.apply(kind, []lease.ID{id}, tr.now())
			if result.GetStatuses()[0] == statusOverdue {
				tr.model.apply(kindReap, []lease.ID{id}, tr.now())
				result.Statuses[0] = wire.LeaseStatus_LEASE_STATUS_ENDED
			}
			return action{step: func(r *replica) rsmtest.Step { return r.step(etcdCommandOf(kind, alias)) }, result: result}
		}
	}
	tr.model.lastID++
	tr.model.leases[tr.model.lastID], tr.ids = plainLease{tr.now().Add(time.Second), time.Second, nil, alias}, append(tr.ids, tr.model.lastID)
	return action{
		step:   func(r *replica) rsmtest.Step { return r.step(aliasedGrantOf(alias)) },
		result: &wire.LeaseResult{Statuses: []wire.LeaseStatus{statusOK}},
	}
}

func (tr *trial) commandOn(kind wire.LeaseCommand_Kind, ids []lease.ID) action {
	return action{
		step:   func(r *replica) rsmtest.Step { return r.step(commandOf(kind, ids...)) },
		result: tr.model.apply(kind, ids, tr.now()),
	}
}

// drawScattered draws a renewal that is likely to use the journal.
func (tr *trial) drawScattered(t *rapid.T) action {
	random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
	ids := make([]lease.ID, 4+random.IntN(20))
	for i := range ids {
		ids[i] = tr.ids[random.IntN(len(tr.ids))]
	}
	return tr.commandOn(kindRenew, ids)
}

func (tr *trial) drawAction(t *rapid.T) action {
	id, ref := tr.drawID(t), rapid.SampledFrom([]string{"", "a", "a\x00", "\xff"}).Draw(t, "ref")
	l, exists := tr.model.leases[id]
	others := slices.DeleteFunc(slices.Clone(l.refs), func(r string) bool { return r == ref })

	switch rapid.IntRange(0, 9).Draw(t, "action") {
	case 0:
		return tr.drawGrant(t)
	case 1, 2, 3:
		a := action{step: func(r *replica) rsmtest.Step { return r.attachStep(id, ref) }}
		if tr.model.status(id, tr.now()) == wire.LeaseStatus_LEASE_STATUS_OK {
			tr.model.leases[id] = plainLease{l.deadline, l.ttl, append(others, ref), l.alias}
		} else {
			a.rejected = lease.ErrNotFound
		}
		return a
	case 4:
		if exists {
			tr.model.leases[id] = plainLease{l.deadline, l.ttl, others, l.alias}
		}
		return action{step: func(r *replica) rsmtest.Step {
			return rsmtest.Step{Service: attacher, Apply: func(tx *rsm.Tx) ([]byte, error) {
				return nil, r.service.Detach(tx, id, []byte(ref))
			}}
		}}
	case 5:
		return tr.drawScattered(t)
	case 6:
		if tr.raisedAt != notRaised {
			return tr.drawForEtcd(t)
		}
	}
	kind := rapid.SampledFrom([]wire.LeaseCommand_Kind{kindRenew, kindRevoke, kindReap}).Draw(t, "kind")
	return tr.commandOn(kind, []lease.ID{id, tr.drawID(t)})
}

// drawUndone draws an action whose command does its work and is then rejected.
func (tr *trial) drawUndone(t *rapid.T) action {
	before := tr.model.clone()
	a := tr.drawAction(t)
	tr.model = before
	return action{rejected: rsm.ErrNotApplied, step: func(r *replica) rsmtest.Step {
		step := a.step(r)
		return rsmtest.Step{Service: step.Service, Apply: func(tx *rsm.Tx) ([]byte, error) {
			if _, err := step.Apply(tx); err != nil {
				return nil, err
			}
			return nil, rsm.Reject(errors.New("on second thoughts, no"))
		}}
	}}
}

func (tr *trial) commit(t *rapid.T) {
	actions := make([]action, rapid.IntRange(1, 6).Draw(t, "commands"))
	for i := range actions {
		if rapid.IntRange(0, 3).Draw(t, "undone") == 3 {
			actions[i] = tr.drawUndone(t)
		} else {
			actions[i] = tr.drawAction(t)
		}
	}
	tr.run(t, actions...)
}

// spread grants a few lasting leases that each have a block to themselves.
func (tr *trial) spread(t *rapid.T) {
	for range 3 {
		ids := idRange(tr.model.lastID+1, blockSize)
		for _, id := range ids {
			tr.model.leases[id], tr.model.lastID = plainLease{deadline: tr.now().Add(time.Hour), ttl: time.Hour}, id
		}
		tr.ids = append(tr.ids, ids[0])
		tr.run(t, action{step: func(r *replica) rsmtest.Step { return r.step(grantOf(blockSize, time.Hour)) }}, tr.commandOn(kindRevoke, ids[1:]))
	}
}

// keepAlive renews for long enough to complete checkpoints.
func (tr *trial) keepAlive(t *rapid.T) {
	for range rapid.IntRange(1, 8).Draw(t, "renewals") {
		time.Sleep(time.Millisecond)
		tr.run(t, tr.drawScattered(t))
	}
}

// revokeAll ends every lease, in commands that stay within the budget of attachments.
func (tr *trial) revokeAll(t *rapid.T) {
	var actions []action
	for ids := range slices.Chunk(slices.Sorted(maps.Keys(tr.model.leases)), attachmentBudget/4) {
		actions = append(actions, tr.commandOn(kindRevoke, ids))
	}
	tr.run(t, actions...)
}

const notRaised = math.MaxUint64

func (tr *trial) raise() {
	tr.raisedAt = min(tr.raisedAt, tr.model.lastID)
	tr.restarted.setProtocol(blockProtocol)
	tr.steady.setProtocol(blockProtocol)
}

// run commits actions in one transaction on both replicas.
func (tr *trial) run(t *rapid.T, actions ...action) {
	for _, r := range []*replica{tr.restarted, tr.steady} {
		var steps []rsmtest.Step
		for _, a := range actions {
			steps = append(steps, a.step(r))
		}
		for i, outcome := range r.log.Commit(steps...) {
			var result wire.LeaseResult
			must(t, proto.Unmarshal(outcome.Result, &result))
			if a := actions[i]; !errors.Is(outcome.Err, a.rejected) || a.result != nil && !proto.Equal(&result, a.result) {
				t.Fatalf("command %d gave {%v}, %v; want {%v}, %v", i, &result, outcome.Err, a.result, a.rejected)
			}
		}
	}
}

func (r *replica) epochStep(floor lease.ID) rsmtest.Step {
	return rsmtest.Step{Service: rsm.Leases, Apply: func(tx *rsm.Tx) ([]byte, error) { return nil, r.service.skipTo(tx, floor) }}
}

// beginEpoch has the IDs jump to floor, and restarts.
func (r *replica) beginEpoch(floor lease.ID) {
	must(r.t, r.log.Commit(r.epochStep(floor))[0].Err)
	r.restart()
}

// newEpoch makes the IDs jump, as a restore from a backup does, so that the leases lie in many pages.
func (tr *trial) newEpoch(gap lease.ID) {
	tr.model.lastID += gap
	tr.epochs++
	tr.restarted.restart()
	tr.restarted.beginEpoch(tr.model.lastID)
	must(tr.steady.t, tr.steady.log.Commit(tr.steady.epochStep(tr.model.lastID))[0].Err)
}

func (tr *trial) check(t *rapid.T) {
	for _, r := range []*replica{tr.restarted, tr.steady} {
		if got := r.service.Counts(); got.Total != len(tr.model.leases) || got.Reaped != tr.model.reaped || got.Revoked != tr.model.revoked {
			t.Fatalf("the counts are %+v, want %d in all, %d reaped and %d revoked", got, len(tr.model.leases), tr.model.reaped, tr.model.revoked)
		}
		if got := r.released(); !slices.Equal(got, tr.model.ended) {
			t.Fatalf("released %v, want %v", got, tr.model.ended)
		}
	}
	if tr.restarted.log.Digest() != tr.steady.log.Digest() {
		t.Fatalf("the replicas' digests differ")
	}
	tr.checkListing(t)
	id := tr.drawID(t)
	want, exists := tr.model.leases[id]
	got, err := tr.restarted.Lookup(t.Context(), id)
	if errors.Is(err, lease.ErrNotFound) == exists || got.TTL != want.ttl || got.Remaining != max(want.deadline.Sub(tr.steady.applier.clock), 0) {
		t.Fatalf("Lookup(%v) = %+v, %v; want %+v", id, got, err, want)
	}
}

// checkListing checks every lease's deadline and alias, however much the replica has loaded.
func (tr *trial) checkListing(t *rapid.T) {
	page, err := tr.restarted.requests().Query(t.Context(), &wire.LeaseQuery{Kind: wire.LeaseQuery_KIND_LIST, Etcd: true})
	if must(t, err); len(page.GetIds()) != len(tr.model.leases) {
		t.Fatalf("%d leases are listed, want %d", len(page.GetIds()), len(tr.model.leases))
	}
	for i, id := range page.GetIds() {
		want, deadline := tr.model.leases[lease.ID(id)], tr.steady.applier.clock.Add(time.Duration(page.GetRemainingNanos()[i]))
		if etcdID := page.GetEtcdIds()[i]; deadline != want.deadline || etcdID != cmp.Or(want.alias, int64(id)) {
			t.Fatalf("lease %v is listed as %d with the deadline %v, want %+v", id, etcdID, deadline, want)
		}
	}
}

// checkRecords checks that the state has the records that it should, in the form that each lease was granted in.
func (tr *trial) checkRecords(t *rapid.T) {
	n := readCounters(tr.steady.view())
	want := map[byte]int{counterSpace: 1, jumpSpace: tr.epochs, journalSpace: int(n.journal.next - n.journal.first)}
	blocks := map[blockNumber]bool{}
	for id, l := range tr.model.leases {
		if want[attachmentSpace] += len(l.refs); id > tr.raisedAt {
			blocks[blockOf(id)] = true
		} else {
			want[recordSpace]++
		}
		if l.alias != 0 {
			want[aliasSpace]++
			want[byAliasSpace]++
		}
	}
	want[blockSpace] = len(blocks)
	for key := range tr.steady.view().Prefix(nil) {
		want[key[0]]--
	}
	maps.DeleteFunc(want, func(_ byte, missing int) bool { return missing == 0 })
	if len(want) > 0 || n.blocks != len(blocks) || n.blocks == 0 && n.journal.first != n.journal.next {
		t.Fatalf("the key spaces lack %v records, with %d blocks and the counters %+v", want, len(blocks), n)
	}
	if tr.raisedAt == notRaised && (n.blocksFrom != 0 || n.journal != journal{}) {
		t.Fatalf("at protocol 1 the counters are %+v", n)
	}
}

// checkMemory checks that the index is as the model, and files each lease once.
func (tr *trial) checkMemory(t *rapid.T, r *replica) {
	r.warmWholly()
	x := &r.service.index
	filed := timesFiled(x)
	for id, l := range tr.model.leases {
		if got, want := x.table.get(id), (record{l.deadline, l.ttl, len(l.refs), false, l.alias != 0}); got != want || filed[id] != 1 {
			t.Fatalf("lease %v is %+v and filed %d times, want %+v", id, got, filed[id], want)
		}
	}
	if x.table.len != len(tr.model.leases) {
		t.Fatalf("the table has %d leases, want %d", x.table.len, len(tr.model.leases))
	}
}

func timesFiled(x *index) map[lease.ID]int {
	piles := slices.Concat(x.wheel.fired, x.backlog.lanes[:])
	for level := range x.wheel.slots {
		for _, p := range slices.Concat(x.wheel.slots[level][:]...) {
			piles = append(piles, p.pile)
		}
	}
	times := map[lease.ID]int{}
	for _, p := range piles {
		for _, id := range slices.Concat(p.chunks...) {
			times[id]++
		}
	}
	return times
}

func TestServiceAgreesWithAModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) { rapid.SyncTest(t, runTrial) })
}

func runTrial(t *rapid.T) {
	tr := &trial{newReplicaAt(t, 1), newReplicaAt(t, 1), model{leases: map[lease.ID]plainLease{}}, []lease.ID{0, 1}, 0, notRaised}
	tr.newEpoch(pageSize - 3)
	if rapid.Bool().Draw(t, "begins at protocol 2") {
		tr.raise()
		tr.spread(t)
	}
	t.Repeat(map[string]func(*rapid.T){
		"commit":           tr.commit,
		"commit again":     tr.commit,
		"commit more":      tr.commit,
		"spread":           tr.spread,
		"keep alive":       tr.keepAlive,
		"keep alive again": tr.keepAlive,
		"raise":            func(*rapid.T) { tr.raise() },
		"revoke all": func(t *rapid.T) {
			if rapid.IntRange(0, 4).Draw(t, "really") == 3 {
				tr.revokeAll(t)
			}
		},
		"wait": func(t *rapid.T) {
			time.Sleep(rapid.SampledFrom([]time.Duration{1, lease.MinTTL - 1, lease.MinTTL, time.Second}).Draw(t, "time"))
		},
		"restart":  func(*rapid.T) { tr.restarted.restart() },
		"snapshot": func(*rapid.T) { tr.restarted.reload() },
		"warm":     func(*rapid.T) { tr.restarted.warm() },
		"epoch":    func(t *rapid.T) { tr.newEpoch(rapid.SampledFrom([]lease.ID{pageSize - 2, 1 << 50}).Draw(t, "gap")) },
		"":         tr.check,
	})
	tr.checkMemory(t, tr.restarted)
	tr.checkMemory(t, tr.steady)
	if !tr.restarted.log.State().Equal(tr.steady.log.State()) {
		t.Fatalf("the replicas' states differ")
	}
	tr.checkRecords(t)
}
