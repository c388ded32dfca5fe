package leasesvc

import (
	"iter"
	"time"

	"github.com/quorate/quorate/internal/leaseproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
)

// ImportedLease is a lease that comes from an etcd, and not from a grant.
type ImportedLease struct {
	Alias int64
	TTL   time.Duration
	Keys  int
}

// Imported is all the leases of a new state, in the order of their aliases as unsigned numbers. Its methods
// give what the service stores. In key order, that is each lease's attachments and then the other records.
type Imported []ImportedLease

// ID returns the ID of the i'th lease. The state has the highest ID first, so they count down.
func (all Imported) ID(i int) lease.ID { return lease.ID(len(all) - i) }

// Attachment returns the stored key, whose value is empty, that attaches a key to the i'th lease.
func (all Imported) Attachment(i int, key []byte) []byte {
	return attachmentKey(all.ID(i), rsm.KV, key)
}

// Records yields everything but the attachments, in key order. A new state's clock starts at zero, so each lease has
// its whole TTL from the moment that the cluster starts.
func (all Imported) Records() iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		var c codec
		n := uint64(len(all))
		more := yield([]byte{counterSpace}, rsm.Encode(&wire.LeaseCounters{LastId: n, Count: n, Aliases: n}))
		for i := 0; more && i < len(all); i++ {
			more = yield(aliasKey(all[i].Alias), encodeNumber(uint64(all.ID(i))))
		}
		for i := 0; more && i < len(all); i++ {
			r := record{deadline: deadlineAfter(0, all[i].TTL), ttl: all[i].TTL, attachments: all[i].Keys, aliased: true}
			more = yield(idKey(recordSpace, all.ID(i)), c.encodeRecord(r))
		}
		for i := 0; more && i < len(all); i++ {
			more = yield(idKey(aliasSpace, all.ID(i)), encodeNumber(uint64(all[i].Alias)))
		}
	}
}

// NewImportedLease returns a lease with a TTL in seconds, or an error if it is past a limit.
func NewImportedLease(alias, ttlSeconds int64, keys int) (ImportedLease, error) {
	switch {
	case ttlSeconds < 1 || ttlSeconds > int64(leaseproto.MaxEtcdTTL/time.Second):
		return ImportedLease{}, rsm.Errorf(rsm.ErrLimit, "its TTL of %d seconds is out of range", ttlSeconds)
	case keys > lease.MaxAttachments:
		return ImportedLease{}, rsm.Errorf(rsm.ErrLimit, "it has %d keys, and the limit is %d: move some to another lease", keys, lease.MaxAttachments)
	}
	return ImportedLease{alias, time.Duration(ttlSeconds) * time.Second, keys}, nil
}
