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
// a scan, which only goes forwards, finds the newest lease first.
//
//	'a' ^id service reference    wire.LeaseAttachment
//	'b' ^id                      a block of leases, under its first ID: see block.go
//	'c'                          wire.LeaseCounters
//	'e' alias                    the ID of the lease that has the alias
//	'j' ^id                      the last ID before the counter jumped to id
//	'l' ^id                      wire.LeaseRecord
//	'n' ^id                      the lease's alias
//	'o' ^id                      the lease's owner, as in [wire.Guard.Caller]
//	'r' number                   wire.LeaseRenewals: see journal.go
const (
	attachmentSpace = 'a'
	blockSpace      = 'b'
	counterSpace    = 'c'
	byAliasSpace    = 'e'
	jumpSpace       = 'j'
	recordSpace     = 'l'
	aliasSpace      = 'n'
	ownerSpace      = 'o'
	journalSpace    = 'r'

	idKeyBytes = 1 + 8
)

// Series returns the prefixes in the state under which keys tend to be added and deleted in order.
func Series() (prefixes [][]byte) {
	for _, space := range []byte{attachmentSpace, blockSpace, recordSpace, journalSpace} {
		prefixes = append(prefixes, []byte{byte(rsm.Leases), space})
	}
	return prefixes
}

func idKey(space byte, id lease.ID) []byte {
	return binary.BigEndian.AppendUint64(append(make([]byte, 0, idKeyBytes), space), ^uint64(id))
}

// idIn is the inverse of [idKey].
func idIn(key []byte) lease.ID { return lease.ID(^binary.BigEndian.Uint64(key[1:])) }

func attachmentKey(id lease.ID, service rsm.ServiceID, ref []byte) []byte {
	key := make([]byte, 0, idKeyBytes+1+len(ref))
	key = append(key, idKey(attachmentSpace, id)...)
	return append(append(key, byte(service)), ref...)
}

// record is one lease. The zero record is no lease.
type record struct {
	deadline    rsm.Time
	ttl         time.Duration // A whole number of milliseconds, and of seconds if it is above [lease.MaxTTL].
	attachments int
	owned       bool // Whether the state has an owner for the lease.
	aliased     bool // Whether it has an alias for the lease.
}

// deadlineAfter returns when a TTL that starts now runs out. One of etcd's longest can outlast the cluster
// clock's range.
func deadlineAfter(now rsm.Time, ttl time.Duration) rsm.Time {
	return now.Add(min(ttl, rsm.Never.Sub(now)))
}

func (r record) exists() bool { return r.ttl != 0 }

// counters holds the totals over all leases, which the state stores in one record.
type counters struct {
	lastID lease.ID
	count  int
	// aliases is how many of the leases have one. While it is zero, no alias is looked up.
	aliases int
	// reaped and revoked count the leases that have ended, by cause.
	reaped, revoked uint64

	// blocksFrom, unless it is zero, is the ID from which leases are in blocks. Blocks is how many of those are stored.
	blocksFrom lease.ID
	blocks     int
	journal    journal
}

func (c *counters) inBlock(id lease.ID) bool { return c.blocksFrom != 0 && id >= c.blocksFrom }

// absence says why there is no record for id.
func (c *counters) absence(id lease.ID) wire.LeaseStatus {
	if id == 0 || id > c.lastID {
		return wire.LeaseStatus_LEASE_STATUS_UNKNOWN
	}
	return wire.LeaseStatus_LEASE_STATUS_ENDED
}

// codec reads and writes records. It reuses its messages to save allocations, so it is
// for one goroutine.
//
// A damaged record reads as absent, and is reported with [rsm.View.Fail]. That fails the whole
// transaction or query, as a disk fault does, so callers need not check each read.
type codec struct {
	record   wire.LeaseRecord
	counters wire.LeaseCounters
	// last is the record that was written most recently, and encoded is its encoding. The leases of
	// one command mostly have equal records, so the encoding is reused.
	last    record
	encoded []byte
}

func (c *codec) writeRecord(tx *rsm.Tx, id lease.ID, r record) {
	if !r.exists() {
		tx.Delete(idKey(recordSpace, id))
		return
	}
	tx.Set(idKey(recordSpace, id), c.encodeRecord(r))
}

func (c *codec) encodeRecord(r record) []byte {
	if r != c.last {
		c.record.TtlMillis = leaseproto.ToMillis(r.ttl)
		c.record.Deadline = int64(r.deadline)
		c.record.Attachments = uint32(r.attachments)
		c.record.Owned, c.record.Aliased = r.owned, r.aliased
		c.last, c.encoded = r, rsm.Encode(&c.record)
	}
	return c.encoded
}

// readRecord returns a lease as it is stored. Its deadline leaves out the renewal journal.
func (c *codec) readRecord(view *rsm.View, id lease.ID) record {
	key := blockKey(id)
	if value, found := view.Get(key); found {
		var b block
		if _, ok := b.read(view, key, value); ok && b[id%blockSize].exists() {
			return b[id%blockSize]
		}
	}
	if value, found := view.Get(idKey(recordSpace, id)); found {
		return c.decodeRecord(view, id, value)
	}
	return record{}
}

func (c *codec) decodeRecord(view *rsm.View, id lease.ID, value []byte) record {
	err := proto.Unmarshal(value, &c.record)
	millis, attachments := c.record.GetTtlMillis(), uint64(c.record.GetAttachments())
	if err != nil || !isSound(millis, attachments) {
		view.Fail(fmt.Errorf("the stored record of lease %v is damaged: %.64x", id, value))
		return record{}
	}
	return record{rsm.Time(c.record.GetDeadline()), leaseproto.FromMillis(millis), int(attachments), c.record.GetOwned(), c.record.GetAliased()}
}

// isSound reports whether a stored lease may have this TTL and this many attachments.
func isSound(millis, attachments uint64) bool {
	return millis != 0 && (millis < longTTL || isEtcdTTL(millis)) && attachments < 1<<attachmentBits
}

// scanRecords visits the leases from newest down to oldest, both included, until
// visit returns false. Their deadlines leave out the renewal journal.
func (c *codec) scanRecords(view *rsm.View, newest, oldest lease.ID, visit func(lease.ID, record) bool) {
	if !scanBlocks(view, newest, oldest, visit) { // Every lease in a block is newer than the others.
		return
	}
	for key, value := range view.Range(idKey(recordSpace, newest), rsm.PrefixEnd(idKey(recordSpace, oldest))) {
		if len(key) != idKeyBytes {
			view.Fail(fmt.Errorf("the stored key of a lease is damaged: %.64x", key))
			return
		}
		id := idIn(key)
		if r := c.decodeRecord(view, id, value); !r.exists() || !visit(id, r) {
			return
		}
	}
}

// scanAttachments visits the stored attachments of the lease whose record is r, until visit returns
// false. It stops after r.attachments of them, since looking for one more could mean stepping over
// the deleted attachments of a great many other leases.
func scanAttachments(view *rsm.View, id lease.ID, r record, visit func(key, value []byte) bool) {
	if r.attachments == 0 {
		return
	}
	left := r.attachments // It escapes to the heap, so it is declared after the early return.
	for key, value := range view.Prefix(idKey(attachmentSpace, id)) {
		if len(key) <= idKeyBytes {
			break
		}
		if left--; !visit(key, value) || left == 0 {
			return
		}
	}
	view.Fail(fmt.Errorf("%d of the %d stored attachments of lease %v are missing or damaged", left, r.attachments, id))
}

func (c *codec) writeCounters(tx *rsm.Tx, n counters) {
	c.counters.LastId, c.counters.Count = uint64(n.lastID), uint64(n.count)
	c.counters.Reaped, c.counters.Revoked, c.counters.Aliases = n.reaped, n.revoked, uint64(n.aliases)
	c.counters.BlocksFrom, c.counters.Blocks, c.counters.CheckpointResume = uint64(n.blocksFrom), uint64(n.blocks), uint64(n.journal.resume)
	c.counters.JournalFirst, c.counters.JournalNeeded = n.journal.first, n.journal.needed
	c.counters.JournalCheckpoint, c.counters.JournalNext = n.journal.checkpoint, n.journal.next
	tx.Set([]byte{counterSpace}, rsm.Encode(&c.counters))
}

func readCounters(view *rsm.View) counters {
	var n wire.LeaseCounters
	value, _ := view.Get([]byte{counterSpace})
	if err := proto.Unmarshal(value, &n); err != nil {
		view.Fail(fmt.Errorf("the stored count of leases is damaged: %w", err))
	}
	return counters{
		lastID: lease.ID(n.GetLastId()), count: int(n.GetCount()), aliases: int(n.GetAliases()), reaped: n.GetReaped(), revoked: n.GetRevoked(),
		blocksFrom: lease.ID(n.GetBlocksFrom()), blocks: int(n.GetBlocks()),
		journal: journal{
			first: n.GetJournalFirst(), needed: n.GetJournalNeeded(), checkpoint: n.GetJournalCheckpoint(), next: n.GetJournalNext(),
			resume: lease.ID(n.GetCheckpointResume()),
		},
	}
}
