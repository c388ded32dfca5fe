package leasesvc

import (
	"encoding/binary"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/leaseproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
)

// The service's keys in the state. IDs are big-endian and complemented, so that
// a scan, which only goes forwards, meets the newest lease first.
//
//	'a' ^id service reference    wire.LeaseAttachment
//	'c'                          wire.LeaseCounters
//	'j' ^id                      the last ID before a new epoch jumped to id
//	'l' ^id                      wire.LeaseRecord
//	't' ^id caller               how many attachments have that caller, as a varint
const (
	attachmentSpace = 'a'
	counterSpace    = 'c'
	jumpSpace       = 'j'
	recordSpace     = 'l'
	tallySpace      = 't'

	idKeyBytes = 1 + 8
)

func Series() [][]byte {
	return [][]byte{{byte(rsm.Leases), attachmentSpace}, {byte(rsm.Leases), recordSpace}}
}

func idKey(space byte, id lease.ID) []byte {
	return binary.BigEndian.AppendUint64(append(make([]byte, 0, idKeyBytes), space), ^uint64(id))
}

func attachmentKey(id lease.ID, owner rsm.ServiceID, ref []byte) []byte {
	key := make([]byte, 0, idKeyBytes+1+len(ref))
	key = append(key, idKey(attachmentSpace, id)...)
	return append(append(key, byte(owner)), ref...)
}

// record is one lease. The zero record is no lease.
type record struct {
	deadline    rsm.Time
	ttl         time.Duration // A whole number of milliseconds.
	attachments int
}

func (r record) exists() bool { return r.ttl != 0 }

// counters is what the state says of all leases together.
type counters struct {
	lastID lease.ID
	count  int
	// reaped and revoked count the leases that have ended, by cause.
	reaped, revoked uint64
}

// absence says why there is no record for id.
func (c counters) absence(id lease.ID) wire.LeaseStatus {
	if id == 0 || id > c.lastID {
		return wire.LeaseStatus_LEASE_STATUS_UNKNOWN
	}
	return wire.LeaseStatus_LEASE_STATUS_ENDED
}

// codec reads and writes records. It holds the messages that it does so with,
// which would otherwise be allocated each time, so it is for one goroutine.
type codec struct {
	record   wire.LeaseRecord
	counters wire.LeaseCounters
	// The leases of one command mostly have equal records, and share the bytes.
	last    record
	encoded []byte
}

func (c *codec) writeRecord(tx *rsm.Tx, id lease.ID, r record) error {
	if !r.exists() {
		tx.Delete(idKey(recordSpace, id))
		return nil
	}
	if r != c.last {
		c.record.TtlMillis = leaseproto.ToMillis(r.ttl)
		c.record.Deadline = int64(r.deadline)
		c.record.Attachments = uint32(r.attachments)
		value, err := proto.Marshal(&c.record)
		if err != nil {
			return fmt.Errorf("encode lease %v: %w", id, err)
		}
		c.last, c.encoded = r, value
	}
	tx.Set(idKey(recordSpace, id), c.encoded)
	return nil
}

func (c *codec) readRecord(view *rsm.View, id lease.ID) (record, error) {
	value, found := view.Get(idKey(recordSpace, id))
	if !found {
		return record{}, nil
	}
	return c.decodeRecord(id, value)
}

func (c *codec) decodeRecord(id lease.ID, value []byte) (record, error) {
	err := proto.Unmarshal(value, &c.record)
	millis, attachments := c.record.GetTtlMillis(), c.record.GetAttachments()
	if err != nil || millis == 0 || millis >= 1<<ttlBits || attachments >= 1<<attachmentBits {
		return record{}, fmt.Errorf("the stored record of lease %v is damaged: %.64x", id, value)
	}
	return record{rsm.Time(c.record.GetDeadline()), leaseproto.FromMillis(millis), int(attachments)}, nil
}

// scanRecords visits the leases from newest down to oldest, both included, until
// visit returns false.
func (c *codec) scanRecords(view *rsm.View, newest, oldest lease.ID, visit func(lease.ID, record) bool) error {
	for key, value := range view.Range(idKey(recordSpace, newest), rsm.PrefixEnd(idKey(recordSpace, oldest))) {
		if len(key) != idKeyBytes {
			return fmt.Errorf("the stored key of a lease is damaged: %.64x", key)
		}
		id := lease.ID(^binary.BigEndian.Uint64(key[1:]))
		r, err := c.decodeRecord(id, value)
		if err != nil {
			return err
		}
		if !visit(id, r) {
			break
		}
	}
	return view.Err()
}

func (c *codec) writeCounters(tx *rsm.Tx, n counters) error {
	c.counters.LastId, c.counters.Count = uint64(n.lastID), uint64(n.count)
	c.counters.Reaped, c.counters.Revoked = n.reaped, n.revoked
	value, err := proto.Marshal(&c.counters)
	if err != nil {
		return fmt.Errorf("encode the count of leases: %w", err)
	}
	tx.Set([]byte{counterSpace}, value)
	return nil
}

func (c *codec) readCounters(view *rsm.View) (counters, error) {
	value, _ := view.Get([]byte{counterSpace})
	if err := proto.Unmarshal(value, &c.counters); err != nil {
		return counters{}, fmt.Errorf("the stored count of leases is damaged: %w", err)
	}
	return counters{lease.ID(c.counters.GetLastId()), int(c.counters.GetCount()), c.counters.GetReaped(), c.counters.GetRevoked()}, view.Err()
}
