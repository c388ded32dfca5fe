package membersvc

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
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
	outcomePrefix   = "e" // Then a count of ended operations; holds one's key.
	tombstonePrefix = "t" // Then the seat.
)

func numbered(prefix string, n uint64) []byte {
	return binary.BigEndian.AppendUint64([]byte(prefix), n)
}

// save writes the records in which e differs from old. It returns the keys of
// the outcomes that it forgot to make room.
func save(tx *rsm.Tx, old *state, e *edit) (forgotten []string, err error) {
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
		for _, t := range e.tombstones {
			if _, ok := old.searchTombstone(rsm.Seat(t.GetSeat())); !ok {
				after[string(numbered(tombstonePrefix, t.GetSeat()))] = &wire.MembershipTombstoneRecord{Tombstone: t.Tombstone, Role: uint32(t.role)}
			}
		}
	}

	for _, key := range slices.Sorted(maps.Keys(before)) {
		if after[key] == nil {
			tx.Delete([]byte(key))
		}
	}
	for _, key := range slices.Sorted(maps.Keys(after)) {
		if proto.Equal(before[key], after[key]) {
			continue
		}
		value, err := proto.Marshal(after[key])
		if err != nil {
			return nil, fmt.Errorf("encode the membership record %q: %w", key, err)
		}
		tx.Set([]byte(key), value)
	}
	return forgotten, nil
}

// records returns the header and the records of the roster and the goal, by key.
func (s *state) records() map[string]proto.Message {
	records := map[string]proto.Message{headerPrefix: &wire.MembershipHeader{
		Version: s.version, Revision: s.revision, Index: s.index, LastSeat: uint64(s.lastSeat),
		LastOperation: s.lastOperation, LastOutcome: s.lastOutcome, Policy: s.policy.Encode(),
	}}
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
				Role: uint32(st.role), Outgoing: st.outgoing, Since: st.since, Proven: st.proven, Abandoned: st.abandoned,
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

// load reads the state, and the outcomes of the operations that have ended.
func load(view *rsm.View) (*state, map[string]*operation, error) {
	e, outcomes := &edit{state: &state{}}, map[string]*operation{}
	err := cmp.Or(
		scan(view, headerPrefix, func(_ string, r *wire.MembershipHeader) {
			e.version, e.revision, e.index, e.lastSeat = r.GetVersion(), r.GetRevision(), r.GetIndex(), rsm.Seat(r.GetLastSeat())
			e.lastOperation, e.lastOutcome, e.policy = r.GetLastOperation(), r.GetLastOutcome(), protocol.DecodePolicy(r.GetPolicy())
		}),
		scan(view, goalPrefix, func(key string, r *wire.MembershipGoalRecord) {
			e.enter(memberName{r.GetName(), key}).goal = entry{
				role: membership.Role(r.GetRole()), waits: r.GetWaits(), before: membership.Role(r.GetBefore()), owner: r.GetOwner(), edited: r.GetEdited(),
				by: r.GetBy(), reason: r.GetReason(), byPolicy: r.GetByPolicy(), retire: rsm.Seat(r.GetRetire()), retiredBy: r.GetRetiredBy(),
			}
		}),
		scan(view, memberPrefix, func(key string, r *wire.MembershipMemberRecord) {
			m := e.enter(memberName{key, key})
			m.id = protocol.UUID(r.GetId())
			for _, st := range r.GetSeats() {
				m.seats = append(m.seats, decodeSeat(st))
			}
		}),
		scan(view, operationPrefix, func(key string, r *wire.MembershipOperationRecord) {
			if op := decodeOperation(key, r); op.state == membership.Running {
				e.running = append(e.running, op)
			} else {
				outcomes[key] = op
			}
		}),
		scan(view, tombstonePrefix, func(_ string, r *wire.MembershipTombstoneRecord) {
			e.tombstones = append(e.tombstones, tombstone{r.GetTombstone(), membership.Role(r.GetRole())})
		}),
		view.Err(),
	)
	slices.SortFunc(e.running, byNumber)
	return e.state, outcomes, err
}

func byNumber(a, b *operation) int { return cmp.Compare(a.number, b.number) }

// scan decodes the records under a prefix, in the order of their keys.
func scan[M any, P interface {
	*M
	proto.Message
}](view *rsm.View, prefix string, visit func(key string, record P)) error {
	for key, value := range view.Prefix([]byte(prefix)) {
		record := P(new(M))
		if err := proto.Unmarshal(value, record); err != nil {
			return fmt.Errorf("decode the membership record %q: %w", key, err)
		}
		visit(string(bytes.TrimPrefix(key, []byte(prefix))), record)
	}
	return nil
}

// findOperation returns the operation with the given key, running or ended, or nil.
func findOperation(view *rsm.View, key string) (*operation, error) {
	value, ok := view.Get([]byte(operationPrefix + key))
	if !ok {
		return nil, view.Err()
	}
	var r wire.MembershipOperationRecord
	if err := proto.Unmarshal(value, &r); err != nil {
		return nil, fmt.Errorf("decode the record of the operation %q: %w", key, err)
	}
	return decodeOperation(key, &r), nil
}

func decodeSeat(r *wire.MembershipSeatRecord) seat {
	return seat{
		id: rsm.Seat(r.GetSeat()), disk: protocol.UUID(r.GetDisk()),
		details: details{
			address: r.GetAddress(), zone: r.GetZone(), tags: r.GetTags(), protocol: r.GetProtocol(),
			machine: r.GetMachine(), machineVersion: r.GetMachineVersion(),
		},
		role: membership.Role(r.GetRole()), outgoing: r.GetOutgoing(), since: r.GetSince(), proven: r.GetProven(), abandoned: r.GetAbandoned(),
	}
}

func decodeOperation(key string, r *wire.MembershipOperationRecord) *operation {
	op := &operation{
		key: key, number: r.GetNumber(), kind: r.GetKind(), digest: string(r.GetDigest()), request: r.GetRequest(),
		by: r.GetBy(), reason: r.GetReason(), byPolicy: r.GetByPolicy(), state: membership.State(r.GetState()), supersededBy: r.GetSupersededBy(),
	}
	for _, w := range r.GetWants() {
		op.wants = append(op.wants, want{key: w.GetNameKey(), role: membership.Role(w.GetRole()), retire: rsm.Seat(w.GetRetire())})
	}
	return op
}
