package leasesvc

import (
	"encoding/binary"
	"fmt"

	"github.com/quorate/quorate/internal/leaseproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
)

// etcd's clients may choose a lease's ID. Such a lease gets an ID from the counter like any other, and the
// chosen number becomes its alias. A lease's etcd ID is its alias if it has one, and otherwise its ID.
//
// No two leases have the same etcd ID: a grant may not choose one that is in use, and a lease without an alias
// never gets an ID that is an alias. Aliases are only in the state. Memory holds one bit for each lease.

// aliasProtocol is the protocol from which a command may come through etcd's API.
const aliasProtocol = 2

// maxStride bounds how many IDs are skipped for one alias that is in the counter's way.
const maxStride = 1 << 32

func aliasKey(alias int64) []byte {
	return binary.BigEndian.AppendUint64(append(make([]byte, 0, idKeyBytes), byAliasSpace), uint64(alias))
}

func encodeNumber(n uint64) []byte { return binary.BigEndian.AppendUint64(nil, n) }

// readNumber returns the alias or the ID that is stored under key, or zero.
func readNumber(view *rsm.View, key []byte) uint64 {
	value, found := view.Get(key)
	if len(value) == 8 {
		return binary.BigEndian.Uint64(value)
	}
	if found {
		view.Fail(fmt.Errorf("the stored alias of a lease is damaged: %x, %.64x", key, value))
	}
	return 0
}

// readAlias returns the alias of a lease that has one.
func readAlias(view *rsm.View, id lease.ID) int64 {
	alias := readNumber(view, idKey(aliasSpace, id))
	if alias == 0 {
		view.Fail(fmt.Errorf("the stored alias of lease %v is missing", id))
	}
	return int64(alias)
}

// Alias returns a lease's alias within another service's command, or zero if it has none.
func (s *Service) Alias(tx *rsm.Tx, id lease.ID) int64 {
	if id == 0 || s.overlay.counters.aliases == 0 {
		return 0
	}
	tx = tx.As(rsm.Leases)
	if r, _ := s.read(tx, id); !r.aliased {
		return 0
	}
	return readAlias(&tx.View, id)
}

// Resolve returns the lease that has an etcd ID, or zero, within any service's command.
func (s *Service) Resolve(tx *rsm.Tx, etcdID int64) lease.ID {
	tx = tx.As(rsm.Leases)
	if r, _ := s.read(tx, lease.ID(etcdID)); r.exists() && !r.aliased {
		return lease.ID(etcdID)
	}
	if s.overlay.counters.aliases == 0 {
		return 0
	}
	return lease.ID(readNumber(&tx.View, aliasKey(etcdID)))
}

// ResolveIn is like [Service.Resolve], but reads only view, so it may run on any goroutine.
func ResolveIn(view *rsm.View, etcdID int64) lease.ID {
	view = view.Of(rsm.Leases)
	if r := new(codec).readRecord(view, lease.ID(etcdID)); r.exists() && !r.aliased {
		return lease.ID(etcdID)
	}
	return lease.ID(readNumber(view, aliasKey(etcdID)))
}

// resolveAll replaces each etcd ID with the ID of its lease, or with zero.
func resolveAll(view *rsm.View, ids []uint64) {
	for i, etcdID := range ids {
		ids[i] = uint64(ResolveIn(view, int64(etcdID)))
	}
}

// grantAliased creates a lease for each alias that is free, and appends a status for each to statuses.
func (s *Service) grantAliased(tx *rsm.Tx, aliases []int64, ttlMillis []uint64, statuses []wire.LeaseStatus) ([]wire.LeaseStatus, error) {
	if err := s.checkRoom(len(aliases)); err != nil {
		return nil, err
	}
	s.beginBlocks(tx)
	for i, alias := range aliases {
		if s.Resolve(tx, alias) != 0 {
			statuses = append(statuses, wire.LeaseStatus_LEASE_STATUS_TAKEN)
			continue
		}
		id := s.overlay.counters.lastID + 1
		s.create(tx, id, record{ttl: leaseproto.FromMillis(ttlMillis[i]), aliased: true})
		s.overlay.counters.aliases++
		tx.Set(aliasKey(alias), encodeNumber(uint64(id)))
		tx.Set(idKey(aliasSpace, id), encodeNumber(uint64(alias)))
		statuses = append(statuses, statusOK)
	}
	return statuses, nil
}

// dropAlias frees the alias of a lease that has just ended.
func (s *Service) dropAlias(tx *rsm.Tx, id lease.ID) {
	tx.Delete(aliasKey(readAlias(&tx.View, id)))
	tx.Delete(idKey(aliasSpace, id))
	s.overlay.counters.aliases--
}

// nextIDs returns the first of n consecutive IDs that are above the counter and are not aliases. It looks twice
// as far ahead after each alias that is in the way, so that millions in a row take a few dozen reads to pass.
func (s *Service) nextIDs(tx *rsm.Tx, n int) lease.ID {
	last := s.overlay.counters.lastID
	first := last + 1
	if s.overlay.counters.aliases == 0 {
		return first
	}
	for stride := lease.ID(1); ; stride = min(2*stride, maxStride) {
		alias := lastAliasAmong(&tx.View, first, n)
		if alias == 0 {
			break
		}
		first = alias + stride
	}
	if first-last > loadSpan*pageSize {
		writeJump(tx, jump{last, first - 1})
	}
	return first
}

// lastAliasAmong returns the greatest of n IDs from first on that is an alias, or zero.
func lastAliasAmong(view *rsm.View, first lease.ID, n int) lease.ID {
	for key := range view.Backward(aliasKey(int64(first)), aliasKey(int64(first)+int64(n))) {
		if len(key) == idKeyBytes {
			return lease.ID(binary.BigEndian.Uint64(key[1:]))
		}
		view.Fail(fmt.Errorf("the stored alias of a lease is damaged: %.64x", key))
	}
	return 0
}
