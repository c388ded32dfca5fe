package recorder

import (
	"maps"
	"slices"

	"github.com/quorate/quorate/internal/history"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// Replicas must agree on these, so changing one requires a new protocol version.
const (
	// changeFraming is what a stored change weighs besides its key and its record.
	changeFraming = 32
	// A command that is past either limit is not recorded, and the history starts over after it. The machine's
	// LeaseEnded has no limits of its own, and Apply may write millions of small keys.
	maxCommandWeight = 128 << 20
	maxChangeWeight  = 2 << 20
)

// maxReused is the size of the largest buffer of changes that is kept for the next use.
const maxReused = 1024

// runningCommand gathers the writes of one command, which is the machine's or ends a lease.
type runningCommand struct {
	active bool
	writes map[string]write
}

// write is a command's last write to a key.
type write struct {
	value   []byte
	deleted bool
	// existed says that the key was there before the command.
	existed bool
}

// Note must be called just before each write to one of the machine's keys, with the machine's transaction.
// It keeps value.
func (s *Service) Note(tx *rsm.Tx, key string, value []byte, deleted bool) {
	if !s.head.GetHasHistory() {
		return
	}
	if !s.running.active {
		if s.running.active = true; s.running.writes == nil {
			s.running.writes = map[string]write{}
		}
		tx.OnUndo(s.running.forget)
		tx.AtEnd(func() { s.record(tx.As(rsm.MachineHistory)) })
	}
	w, again := s.running.writes[key]
	if !again {
		_, w.existed = tx.Get([]byte(key))
	}
	w.value, w.deleted = value, deleted
	s.running.writes[key] = w
}

func (r *runningCommand) forget() {
	if r.active = false; len(r.writes) > maxReused {
		r.writes = nil
	}
	clear(r.writes)
}

// record stores what a command that has succeeded did to each key, in key order. Replicas need not agree on
// the order of a command's writes, or on those that it overwrote, so neither may show in the history.
func (s *Service) record(tx *rsm.Tx) {
	defer s.running.forget()
	writes, total, largest := s.running.writes, 0, 0
	for key, w := range writes {
		if w.deleted && !w.existed {
			delete(writes, key)
			continue
		}
		weight := changeFraming + len(key) + len(w.value)
		total, largest = total+weight, max(largest, weight)
	}
	if total > maxCommandWeight || largest > maxChangeWeight {
		s.startOver(tx)
		return
	}
	if len(writes) == 0 {
		return
	}
	position := tx.Stamp().Position
	var storedKey []byte
	for _, key := range slices.Sorted(maps.Keys(writes)) {
		c := history.Change{Revision: position, Key: []byte(key)}
		if w := writes[key]; !w.deleted {
			c.Record = rsm.Encode(&wire.KVRecord{Revision: position, Value: w.value})
		}
		storedKey = history.ChangeKey(storedKey[:0], changeSpace, position, c.Key)
		tx.Set(storedKey, c.Record)
		s.head.Bytes += uint64(storedWeight(c.Key, c.Record))
		s.changes = append(s.changes, c)
	}
	s.head.Revision = position
	tx.Set([]byte{headSpace}, rsm.Encode(s.head))
}

// storedWeight returns what a change counts for against the retention.
func storedWeight(key, record []byte) int { return changeFraming + len(key) + len(record) }

var changeLog = &history.Log{
	Space: changeSpace,
	Unit:  "position",
	Bounds: func(view *rsm.View) (floor, latest uint64) {
		head := readHead(view)
		return head.GetFloor(), head.GetRevision()
	},
	NewDecoder: func() history.Decoder { return storedChange },
	Drop:       func(_ *rsm.Tx, _ uint64, key, stored []byte) (weight, cost int) { return storedWeight(key, stored), 0 },
}

func storedChange(_ *rsm.View, position uint64, key, stored []byte) history.Change {
	return history.Change{Revision: position, Key: key, Record: append([]byte(nil), stored...)}
}
