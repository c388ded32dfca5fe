package leasesvc

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/leaseproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/transport/auth"
)

const (
	kindGrant  = wire.LeaseCommand_KIND_GRANT
	kindRenew  = wire.LeaseCommand_KIND_RENEW
	kindRevoke = wire.LeaseCommand_KIND_REVOKE
	kindReap   = wire.LeaseCommand_KIND_REAP
	kindTick   = wire.LeaseCommand_KIND_TICK // Only old logs and v0.1.0 leaders have it.

	statusOK      = wire.LeaseStatus_LEASE_STATUS_OK
	statusOverdue = wire.LeaseStatus_LEASE_STATUS_OVERDUE
)

// decodeCommand decodes body into c, reusing c's lists. It fails on a kind or a field that this
// build does not know.
func decodeCommand(body []byte, c *wire.LeaseCommand) error {
	ttls, ids := c.GetTtlMillis()[:0], c.GetIds()[:0]
	c.Reset()
	c.TtlMillis, c.Ids = ttls, ids
	err := rsm.Decode(body, "lease command", c)
	if err == nil && (c.GetKind() < kindGrant || c.GetKind() > kindTick) {
		return rsm.UnknownForm("lease command")
	}
	return err
}

// validate checks a decoded command against the limits.
func validate(c *wire.LeaseCommand) error {
	listed, stray := c.GetIds(), c.GetTtlMillis()
	switch c.GetKind() {
	case kindTick:
		return nil
	case kindGrant:
		listed, stray = stray, listed
	default:
	}
	if len(stray) > 0 {
		return rsm.Errorf(rsm.ErrInvalid, "a grant lists only TTLs, and any other lease command only IDs")
	}
	if err := validateLength(len(listed)); err != nil {
		return err
	}
	if c.GetEtcd() || len(c.GetAliases()) > 0 {
		return validateForEtcd(c)
	}
	for _, millis := range c.GetTtlMillis() {
		// A larger number could overflow a Duration.
		if leaseproto.CheckTTL(leaseproto.FromMillis(min(millis, 1<<ttlBits))) != nil {
			return leaseproto.TTLError(fmt.Sprintf("%dms", millis))
		}
	}
	return nil
}

func validateForEtcd(c *wire.LeaseCommand) error {
	aliases := c.GetAliases()
	if !c.GetEtcd() || c.GetKind() == kindReap || len(aliases) > 0 && len(aliases) != len(c.GetTtlMillis()) || slices.Contains(aliases, 0) {
		return rsm.Errorf(rsm.ErrInvalid, "only a grant through etcd's API has aliases, and then a nonzero one for each TTL")
	}
	for _, millis := range c.GetTtlMillis() {
		if !isEtcdTTL(millis) {
			return rsm.Errorf(rsm.ErrInvalid, "a TTL of %dms is not one that etcd grants", millis)
		}
	}
	return nil
}

func isEtcdTTL(millis uint64) bool {
	return millis > 0 && millis%1000 == 0 && millis <= leaseproto.ToMillis(leaseproto.MaxEtcdTTL)
}

func validateLength(leases int) error {
	switch {
	case leases == 0:
		return rsm.Errorf(rsm.ErrInvalid, "the request names no lease")
	case leases > leaseproto.MaxPerRequest:
		return rsm.Errorf(rsm.ErrLimit, "one request names %d leases, and the limit is %d: split it", leases, leaseproto.MaxPerRequest)
	}
	return nil
}

// Inspect refuses a command that is malformed or past a limit. It delays a grant while grants are
// throttled because too many leases are overdue.
func (s *Service) Inspect(command []byte) (rsm.Inspection, error) {
	var c wire.LeaseCommand
	if err := decodeCommand(command, &c); err != nil {
		return rsm.Inspection{}, err
	}
	in := rsm.Inspection{Describe: func() string { return describe(&c) }}
	if c.GetKind() != kindReap && c.GetKind() != kindTick {
		in.Access.Action = auth.WriteLeases
	}
	if c.GetEtcd() {
		in.Protocol = aliasProtocol
	}
	if released := s.throttle.released.Load(); released != nil && c.GetKind() == kindGrant {
		in.Held = *released
	}
	return in, validate(&c)
}

var queryKinds = []wire.LeaseQuery_Kind{wire.LeaseQuery_KIND_LOOKUP, wire.LeaseQuery_KIND_LIST, wire.LeaseQuery_KIND_KEYS}

// QueryAccess implements [rsm.Service].
func (*Service) QueryAccess(query []byte) rsm.Access {
	var q wire.LeaseQuery
	if proto.Unmarshal(query, &q) != nil || !slices.Contains(queryKinds, q.GetKind()) {
		return rsm.Access{}
	}
	return rsm.Access{Action: auth.ReadLeases}
}

func describe(c *wire.LeaseCommand) string {
	subject := subjectOf(c.GetIds(), c.GetTtlMillis())
	if c.GetEtcd() {
		subject += " through etcd's API"
	}
	switch c.GetKind() {
	case kindGrant:
		return "grant " + subject
	case kindRenew:
		return "renew " + subject
	case kindRevoke:
		return "revoke " + subject
	case kindReap:
		return "reap " + subject
	default:
		return "tick"
	}
}

// subjectOf says which leases a command is about, in a few words however many there are.
func subjectOf(ids, ttlMillis []uint64) string {
	switch {
	case len(ids) == 1:
		return fmt.Sprintf("lease %d", ids[0])
	case len(ids) > 1:
		return fmt.Sprintf("%d leases between %d and %d", len(ids), slices.Min(ids), slices.Max(ids))
	case len(ttlMillis) == 0:
		return "no lease"
	}
	shortest, longest := leaseproto.FromMillis(slices.Min(ttlMillis)), leaseproto.FromMillis(slices.Max(ttlMillis))
	switch {
	case len(ttlMillis) == 1:
		return fmt.Sprintf("a lease for %v", shortest)
	case shortest == longest:
		return fmt.Sprintf("%d leases for %v", len(ttlMillis), shortest)
	}
	return fmt.Sprintf("%d leases for %v to %v", len(ttlMillis), shortest, longest)
}
