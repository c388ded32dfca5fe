package membersvc

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"iter"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/membership/internal/protocol"
)

// The first byte of each key in the state. They are part of the storage format.
const (
	headerPrefix    = "h"
	goalPrefix      = "g" // Then the name's key.
	memberPrefix    = "m" // Then the name's key.
	operationPrefix = "o" // Then the operation's key.
	outcomePrefix   = "e" // Then n. The value is the key of the nth operation to have ended.
	refusalPrefix   = "r" // Then the name's key.
	tombstonePrefix = "t" // Then the seat.
)

func numbered(prefix string, n uint64) []byte {
	return binary.BigEndian.AppendUint64([]byte(prefix), n)
}

// save writes the records in which e differs from old. To stay within maxOutcomes it deletes the
// oldest ended operations, and returns their keys. It also trims the tombstones.
func save(tx *rsm.Tx, old *state, e *edit) (forgotten []string) {
	before, after := old.records(), e.records()
	for _, op := range e.running {
		if !slices.Contains(old.running, op) {
			after[operationPrefix+op.key] = op.record()
		}
	}
	for i, op := range e.ended {
		after[operationPrefix+op.key] = op.record()
		n := old.lastOutcome + uint64(i) + 1
		tx.Set(numbered(outcomePrefix, n), []byte(op.key))
		if n > maxOutcomes {
			oldest := numbered(outcomePrefix, n-maxOutcomes)
			key, _ := tx.Get(oldest)
			tx.Delete(oldest)
			tx.Delete([]byte(operationPrefix + string(key)))
			forgotten = append(forgotten, string(key))
		}
	}
	if len(e.tombstones) > len(old.tombstones) {
		if tx.Versions().GetProtocol() >= boundedProtocol {
			e.trimTombstones(old)
		}
		e.saveTombstones(tx, old)
	}

	for _, key := range slices.Sorted(maps.Keys(before)) {
		if after[key] == nil {
			tx.Delete([]byte(key))
		}
	}
	for _, key := range slices.Sorted(maps.Keys(after)) {
		if !proto.Equal(before[key], after[key]) {
			writeRecord(tx, key, after[key])
		}
	}
	return forgotten
}

// records returns the header and the records of the roster, the goal and the refusals, by key.
func (s *state) records() map[string]proto.Message {
	records := map[string]proto.Message{headerPrefix: &wire.MembershipHeader{
		Version: s.version, Revision: s.revision, Index: s.index, LastSeat: uint64(s.lastSeat),
		LastOperation: s.lastOperation, LastOutcome: s.lastOutcome, Policy: s.policy.Encode(),
	}}
	for _, r := range s.refusals {
		records[refusalPrefix+r.GetNameKey()] = r
	}
	for _, m := range s.members {
		g := m.goal
		records[goalPrefix+m.key] = &wire.MembershipGoalRecord{
			Name: m.name, Role: uint32(g.role), Waits: g.waits, Before: uint32(g.before), Owner: g.owner, Edited: g.edited,
			By: g.by, Reason: g.reason, ByPolicy: g.byPolicy, Retire: uint64(g.retire), RetiredBy: g.retiredBy,
		}
		if !m.seated() {
			continue
		}
		r := &wire.MembershipMemberRecord{Id: m.id[:]}
		for _, st := range m.seats {
			r.Seats = append(r.Seats, &wire.MembershipSeatRecord{
				Seat: uint64(st.id), Disk: st.disk[:], Address: st.address, Zone: st.zone, Tags: st.tags, Protocol: st.protocol,
				Machine: st.machine, MachineVersion: st.machineVersion,
				Role: uint32(st.role), Outgoing: st.outgoing, Since: st.since, Proven: st.proven, Abandoned: st.abandoned, Handovers: st.handovers,
			})
		}
		records[memberPrefix+m.key] = r
	}
	return records
}

func (op *operation) record() *wire.MembershipOperationRecord {
	r := &wire.MembershipOperationRecord{
		Number: op.number, Kind: op.kind, Digest: []byte(op.digest), Request: op.request, By: op.by, Reason: op.reason,
		ByPolicy: op.byPolicy, State: string(op.state), SupersededBy: op.supersededBy,
	}
	for _, w := range op.wants {
		r.Wants = append(r.Wants, &wire.MembershipWantRecord{NameKey: w.key, Role: uint32(w.role), Retire: uint64(w.retire)})
	}
	return r
}

// load reads the state, and the operations that have ended. The caller must check view.Err.
func load(view *rsm.View) (*state, map[string]*operation) {
	var h wire.MembershipHeader
	readRecord(view, headerPrefix, &h)
	e, outcomes := &edit{state: &state{
		version: h.GetVersion(), revision: h.GetRevision(), index: h.GetIndex(), lastSeat: rsm.Seat(h.GetLastSeat()),
		lastOperation: h.GetLastOperation(), lastOutcome: h.GetLastOutcome(), policy: protocol.DecodePolicy(h.GetPolicy()),
	}}, map[string]*operation{}
	for key, r := range scan[wire.MembershipGoalRecord](view, goalPrefix) {
		e.enter(key, r.GetName()).goal = goalEntry{
			role: membership.Role(r.GetRole()), waits: r.GetWaits(), edited: r.GetEdited(), owner: r.GetOwner(), before: membership.Role(r.GetBefore()),
			origin: origin{r.GetBy(), r.GetReason(), r.GetByPolicy()}, succession: succession{rsm.Seat(r.GetRetire()), r.GetRetiredBy()},
		}
	}
	for key, record := range scan[wire.MembershipMemberRecord](view, memberPrefix) {
		m := e.enter(key, key)
		m.id = protocol.UUID(record.GetId())
		for _, r := range record.GetSeats() {
			m.seats = append(m.seats, seat{
				id: rsm.Seat(r.GetSeat()), disk: protocol.UUID(r.GetDisk()),
				details: details{r.GetAddress(), r.GetZone(), r.GetTags(), r.GetProtocol(), r.GetMachine(), r.GetMachineVersion()},
				role:    membership.Role(r.GetRole()), outgoing: r.GetOutgoing(), since: r.GetSince(), proven: r.GetProven(), abandoned: r.GetAbandoned(),
				handovers: r.GetHandovers(),
			})
		}
	}
	for key, r := range scan[wire.MembershipOperationRecord](view, operationPrefix) {
		if op := decodeOperation(key, r); op.state == membership.Running {
			e.running = append(e.running, op)
		} else {
			outcomes[key] = op
		}
	}
	slices.SortFunc(e.running, byNumber)
	for _, r := range scan[wire.MembershipTombstoneRecord](view, tombstonePrefix) {
		e.tombstones = append(e.tombstones, tombstone{r.GetTombstone(), membership.Role(r.GetRole())})
	}
	for _, r := range scan[wire.MembershipRefusal](view, refusalPrefix) {
		e.refusals = append(e.refusals, r)
	}
	return e.state, outcomes
}

// readOperation returns the operation with the given key, running or ended, or nil.
func readOperation(view *rsm.View, key string) *operation {
	if r := new(wire.MembershipOperationRecord); readRecord(view, operationPrefix+key, r) {
		return decodeOperation(key, r)
	}
	return nil
}

func byNumber(a, b *operation) int { return cmp.Compare(a.number, b.number) }

// scan yields the records under a prefix in key order, with the prefix cut from each key.
func scan[M any, P protocol.Message[M]](view *rsm.View, prefix string) iter.Seq2[string, *M] {
	return func(yield func(string, *M) bool) {
		for key, value := range view.Prefix([]byte(prefix)) {
			record := new(M)
			if !decodeRecord(view, key, value, P(record)) || !yield(string(key[len(prefix):]), record) {
				return
			}
		}
	}
}

func decodeOperation(key string, r *wire.MembershipOperationRecord) *operation {
	op := &operation{
		key: key, number: r.GetNumber(), kind: r.GetKind(), digest: string(r.GetDigest()), request: r.GetRequest(),
		origin: origin{r.GetBy(), r.GetReason(), r.GetByPolicy()}, state: membership.State(r.GetState()), supersededBy: r.GetSupersededBy(),
	}
	for _, w := range r.GetWants() {
		op.wants = append(op.wants, want{key: w.GetNameKey(), role: membership.Role(w.GetRole()), retire: rsm.Seat(w.GetRetire())})
	}
	return op
}

// decodeRecord reports whether a stored value decodes into record. One that does not is recorded
// in view as a storage fault, which fails the command or query.
func decodeRecord(view *rsm.View, key, value []byte, record proto.Message) bool {
	err := proto.Unmarshal(value, record)
	if err != nil {
		view.Fail(fmt.Errorf("decode the membership record %q: %w", key, err))
	}
	return err == nil
}

// readRecord reports whether it found and decoded the record with the given key.
func readRecord(view *rsm.View, key string, record proto.Message) bool {
	value, found := view.Get([]byte(key))
	return found && decodeRecord(view, []byte(key), value, record)
}

func writeRecord(tx *rsm.Tx, key string, record proto.Message) {
	value, err := proto.Marshal(record)
	if err != nil {
		tx.Fail(fmt.Errorf("encode the membership record %q: %w", key, err))
	}
	tx.Set([]byte(key), value)
}
