package leaseproto

import (
	"context"
	"slices"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// This file has the requests of etcd's API, which knows a lease by its etcd ID: see [wire.LeaseCommand.Etcd].

// MaxEtcdTTL is the longest TTL that etcd accepts. It is about 285 years.
const MaxEtcdTTL = 9_000_000_000 * time.Second

// ErrAliasTaken means that a grant chose the etcd ID of a lease that exists.
var ErrAliasTaken = rsm.NewError("lease-alias-taken", "another lease has that ID")

type aliasedGrant struct {
	alias     int64
	ttlMillis uint64
}

// GrantForEtcd grants a lease with the given alias, or with none for zero, and returns its etcd ID.
// The command may be shared with concurrent calls.
func (c *Client) GrantForEtcd(ctx context.Context, alias int64, ttl time.Duration) (int64, error) {
	millis := ToMillis(ttl)
	switch {
	case alias != 0:
		result, at, err := c.aliasedGrants.call(ctx, aliasedGrant{alias, millis})
		if err == nil {
			err = OutcomeAt(result, at)
		}
		return alias, err
	case ttl > MaxTTL:
		result, err := c.propose(ctx, &wire.LeaseCommand{Kind: wire.LeaseCommand_KIND_GRANT, Etcd: true, TtlMillis: []uint64{millis}})
		return int64(result.GetFirstId()), err
	}
	result, at, err := c.Grant(ctx, millis)
	return int64(result.GetFirstId()) + int64(at), err
}

func (c *Client) sendAliasedGrants(ctx context.Context, grants []aliasedGrant) (Answer, error) {
	command := &wire.LeaseCommand{Kind: wire.LeaseCommand_KIND_GRANT, Etcd: true}
	for _, g := range grants {
		command.Aliases, command.TtlMillis = append(command.Aliases, g.alias), append(command.TtlMillis, g.ttlMillis)
	}
	return c.propose(ctx, command)
}

// RevokeForEtcd ends the lease that has an etcd ID.
func (c *Client) RevokeForEtcd(ctx context.Context, etcdID int64) error {
	result, err := c.propose(ctx, &wire.LeaseCommand{Kind: wire.LeaseCommand_KIND_REVOKE, Etcd: true, Ids: []uint64{uint64(etcdID)}})
	if err != nil {
		return err
	}
	return OutcomeAt(result, 0)
}

// RenewForEtcd renews at most [MaxPerRequest] leases, and returns their TTLs. A TTL is zero if the lease and
// its keys are gone.
func (c *Client) RenewForEtcd(ctx context.Context, etcdIDs []int64) ([]time.Duration, error) {
	ttls, places := make([]time.Duration, len(etcdIDs)), make([]int, len(etcdIDs))
	for i := range places {
		places[i] = i
	}
	for len(places) > 0 {
		command := &wire.LeaseCommand{Kind: wire.LeaseCommand_KIND_RENEW, Etcd: true, Ids: make([]uint64, len(places))}
		for i, place := range places {
			command.Ids[i] = uint64(etcdIDs[place])
		}
		result, err := c.propose(ctx, command)
		if err != nil {
			return nil, err
		}
		var deferred []int
		for i, place := range places {
			switch result.GetStatuses()[i] {
			case wire.LeaseStatus_LEASE_STATUS_OK:
				ttls[place] = FromMillis(result.GetTtlMillis()[i])
			case wire.LeaseStatus_LEASE_STATUS_DEFERRED:
				deferred = append(deferred, place)
			default:
			}
		}
		if slices.Equal(deferred, places) { // Resending would loop for ever.
			return nil, rsm.OutcomeUnknown(ErrBadAnswer)
		}
		places = deferred
	}
	return ttls, nil
}
