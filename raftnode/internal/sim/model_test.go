package sim

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/lease/kv/kvsvc"
	"github.com/quorate/quorate/raftnode/internal/trace"
)

const (
	followsModel = "the services follow their specification"
	leaseHolds   = "a lease outlasts its holder's deadline"
)

// model is the specification of the keys, the leases and the ledger: one copy of each, written as
// plainly as possible, with its whole history. It takes each command when the first replica applies it.
type model struct {
	w *world
	// changes has every change to a key, in order, and keys the last change to each that exists.
	changes []kv.Event
	keys    map[string]kv.Entry
	// floor is the oldest revision that was asked to be kept. Retains says that a short retention is in force.
	floor   uint64
	retains bool
	// leases has every lease that was granted, by ID from one. Live counts those that have not ended.
	leases []*modelLease
	live   int
	// ledger has the position of each entry of the ledger, and once the names that it has taken.
	ledger []uint64
	once   []string
	// recordedAfter is the position at which the ledger's history began, or zero.
	recordedAfter uint64
	// unaudited says that a lease has ended since a replica's state was last compared with the model.
	unaudited bool
}

type modelLease struct {
	ttl      time.Duration
	deadline rsm.Time
	// granted and ended are positions. Ended is zero while the lease exists.
	granted, ended uint64
	inLedger       bool
	// safeUntil is the earliest instant at which the cluster clock can reach the deadline.
	safeUntil instant
}

func newModel(w *world) model { return model{w: w, keys: map[string]kv.Entry{}} }

// apply runs a command, and checks the real outcome against its own. Stamped is an instant no
// earlier than the one at which the command got its cluster time.
func (m *model) apply(e trace.Applied, stamped instant) {
	var result []byte
	var rejection error
	switch e.Service {
	case rsm.KV:
		c := &wire.KVCommand{}
		m.w.must(proto.Unmarshal(e.Command, c))
		result, rejection = m.changeKeys(c, e.Stamp)
	case rsm.Leases:
		c := &wire.LeaseCommand{}
		m.w.must(proto.Unmarshal(e.Command, c))
		result = rsm.Encode(m.changeLeases(c, e.Stamp, stamped))
	case rsm.Machine:
		result, rejection = m.addToLedger(string(e.Command), e.Stamp)
	case rsm.MachineHistory:
		m.recordedAfter = cmp.Or(m.recordedAfter, e.Stamp.Position)
	case rsm.Core:
		m.w.count(protocolRaised)
		return
	default:
		return
	}
	if !errors.Is(e.Rejection, rejection) || !bytes.Equal(e.Result, result) {
		m.w.violate(followsModel, "the %v command %q at position %d gives %x and %v, and should give %x and %v",
			e.Service, e.Command[:min(len(e.Command), 64)], e.Stamp.Position, e.Result, e.Rejection, result, rejection)
	}
}

func (m *model) write(c *wire.KVCommand, stamp rsm.Stamp) error {
	next := kv.Entry{Key: string(c.GetKey()), Value: c.GetValue(), Revision: stamp.Position, Lease: lease.ID(c.GetLease())}
	switch old := m.keys[next.Key]; {
	case c.GetFence() != nil && m.keys[string(c.GetFence().GetKey())].Revision != c.GetFence().GetToken():
		m.w.count(holderFenced)
		return kv.ErrFenced
	case c.IfRevision != nil && c.GetIfRevision() != old.Revision:
		return kv.ErrConflict
	case c.GetKind() == wire.KVCommand_KIND_DELETE && old.Revision == 0:
		return kv.ErrNotFound
	case c.GetKind() == wire.KVCommand_KIND_DELETE:
		m.delete(next)
	case next.Lease != 0 && m.status(next.Lease, stamp.Time) != wire.LeaseStatus_LEASE_STATUS_OK:
		return lease.ErrNotFound
	default:
		m.put(next)
	}
	return nil
}

func (m *model) put(e kv.Entry) {
	old := m.keys[e.Key]
	e.Created, e.Version = cmp.Or(old.Created, e.Revision), old.Version+1
	m.keys[e.Key], m.changes = e, append(m.changes, kv.Event{Type: kv.EventPut, Entry: e})
	m.w.lock.checkQueue(m.w)
}

func (m *model) delete(e kv.Entry) {
	delete(m.keys, e.Key)
	m.changes = append(m.changes, kv.Event{Type: kv.EventDelete, Entry: e})
}

func (m *model) status(id lease.ID, now rsm.Time) wire.LeaseStatus {
	switch {
	case id == 0 || int(id) > len(m.leases):
		return wire.LeaseStatus_LEASE_STATUS_UNKNOWN
	case m.leases[id-1].ended != 0:
		return wire.LeaseStatus_LEASE_STATUS_ENDED
	case m.leases[id-1].deadline <= now:
		return wire.LeaseStatus_LEASE_STATUS_OVERDUE
	}
	return wire.LeaseStatus_LEASE_STATUS_OK
}

func (m *model) changeLeases(c *wire.LeaseCommand, stamp rsm.Stamp, stamped instant) *wire.LeaseResult {
	const ok, overdue = wire.LeaseStatus_LEASE_STATUS_OK, wire.LeaseStatus_LEASE_STATUS_OVERDUE
	result := &wire.LeaseResult{}
	extend := func(l *modelLease) {
		l.deadline, l.safeUntil = stamp.Time.Add(l.ttl), stamped+l.ttl*million/(million+maxDrift)
	}
	for _, millis := range c.GetTtlMillis() {
		l := &modelLease{ttl: time.Duration(millis) * ms, granted: stamp.Position}
		extend(l)
		m.leases, m.live = append(m.leases, l), m.live+1
		result.FirstId = cmp.Or(result.GetFirstId(), uint64(len(m.leases)))
	}
	for _, id := range c.GetIds() {
		status := m.status(lease.ID(id), stamp.Time)
		exists := status == ok || status == overdue
		switch c.GetKind() {
		case wire.LeaseCommand_KIND_RENEW:
			var ttl time.Duration
			if exists {
				ttl = m.leases[id-1].ttl
			}
			if status == ok {
				extend(m.leases[id-1])
			} else if status != wire.LeaseStatus_LEASE_STATUS_UNKNOWN {
				m.w.count(renewalTooLate)
			}
			result.Statuses, result.TtlMillis = append(result.Statuses, status), append(result.TtlMillis, uint64(ttl/ms))
		case wire.LeaseCommand_KIND_REVOKE:
			if exists {
				status = ok
				m.endLease(lease.ID(id), stamp.Position)
			}
			result.Statuses = append(result.Statuses, status)
		default:
			if status == overdue {
				m.w.count(leaseExpired)
				m.endLease(lease.ID(id), stamp.Position)
			}
		}
	}
	return result
}

func (m *model) endLease(id lease.ID, position uint64) {
	l := m.leases[id-1]
	l.ended, m.live, m.unaudited = position, m.live-1, true
	var attached []string
	for key, e := range m.keys {
		if e.Lease == id {
			attached = append(attached, key)
		}
	}
	slices.Sort(attached)
	for _, key := range attached {
		m.delete(kv.Entry{Key: key, Revision: position, Lease: id})
	}
	if l.inLedger {
		m.ledger = append(m.ledger, position)
	}
}

// anyLeaseDue reports whether a lease has outlived its last renewal.
func (m *model) anyLeaseDue() bool {
	for _, l := range m.leases {
		if l.ended == 0 && l.safeUntil <= m.w.now {
			return true
		}
	}
	return false
}

// promised checks a deadline that the holder of a lease was given, by the holder's own clock.
func (m *model) promised(id lease.ID, deadline instant) {
	if l := m.leases[id-1]; deadline > l.safeUntil {
		m.w.violate(leaseHolds, "the holder of lease %v counts on it until %v, and it can expire at %v", id, deadline, l.safeUntil)
	}
}

func (m *model) addToLedger(command string, stamp rsm.Stamp) ([]byte, error) {
	if m.fences(stamp) {
		return nil, kv.ErrFenced
	}
	switch verb, argument, _ := strings.Cut(command, " "); verb {
	case "refuse":
		return nil, errAsAsked
	case "once":
		if slices.Contains(m.once, argument) {
			return nil, errAsAsked
		}
		m.once = append(m.once, argument)
	case "attach":
		if m.w.settings.Outside != "" { // Such a ledger has no leases.
			break
		}
		id, _ := lease.ParseID(argument)
		if m.status(id, stamp.Time) != wire.LeaseStatus_LEASE_STATUS_OK {
			return nil, lease.ErrNotFound
		}
		m.leases[id-1].inLedger = true
	}
	m.ledger = append(m.ledger, stamp.Position)
	return encodeCount(uint64(len(m.ledger))), nil
}

// ledgerAt returns the length of the ledger as of a position.
func (m *model) ledgerAt(position uint64) uint64 {
	n, _ := slices.BinarySearch(m.ledger, position+1)
	return uint64(n)
}

// changesIn returns the changes under a prefix, at the positions in (after, through].
func (m *model) changesIn(prefix string, after, through uint64) (changes []kv.Event) {
	for _, c := range m.changes {
		if after < c.Revision && c.Revision <= through && strings.HasPrefix(c.Key, prefix) {
			changes = append(changes, c)
		}
	}
	return changes
}

// sameEntry compares two entries. Protocol 1 counts no versions.
func (m *model) sameEntry(a, b kv.Entry) bool {
	return a.Key == b.Key && a.Revision == b.Revision && a.Lease == b.Lease && bytes.Equal(a.Value, b.Value) &&
		(m.w.settings.Upgrade || a.Created == b.Created && a.Version == b.Version)
}

// keysAt returns the keys under a prefix as of a position, in order.
func (m *model) keysAt(prefix string, position uint64) (keys []kv.Entry) {
	for _, c := range m.changesIn(prefix, 0, position) {
		if keys = slices.DeleteFunc(keys, func(e kv.Entry) bool { return e.Key == c.Key }); c.Type == kv.EventPut {
			keys = append(keys, c.Entry)
		}
	}
	slices.SortFunc(keys, func(a, b kv.Entry) int { return strings.Compare(a.Key, b.Key) })
	return keys
}

// checkKeys checks a listing of a prefix that was read at a position.
func (m *model) checkKeys(who, prefix string, position uint64, got []kv.Entry) {
	want := m.keysAt(prefix, position)
	if !slices.EqualFunc(got, want, m.sameEntry) {
		m.w.violate(followsModel, "%s finds %.30v under %q at position %d, and should find %.30v", who, got, prefix, position, want)
	}
}

func (l *modelLease) existsAt(position uint64) bool {
	return l.granted <= position && (l.ended == 0 || l.ended > position)
}

// audit compares a replica's keys, leases and ledger with the model, as of the replica's position.
func (m *model) audit(r *replica) {
	if r.directory.state.applied.Index == 0 {
		return
	}
	conn, at, ctx := insider{r: r}, r.position(), context.Background()
	m.unaudited = false
	keys, err := kvsvc.NewManager(conn).List(ctx, "")
	m.w.must(err)
	m.checkKeys(r.host.name, "", at, keys)

	want := 0
	for _, l := range m.leases {
		if l.existsAt(at) {
			want++
		}
	}
	if got := r.process.leases.Counts().Total; got != want {
		m.w.violate(followsModel, "%v has %d leases at position %d, and should have %d", r.host, got, at, want)
	}
	count, err := r.query(rsm.Query{Service: rsm.Machine})
	if m.w.must(err); decodeCount(count) != m.ledgerAt(at) {
		m.w.violate(followsModel, "the ledger on %v has %d entries at position %d, and should have %d", r.host, decodeCount(count), at, m.ledgerAt(at))
	}
}
