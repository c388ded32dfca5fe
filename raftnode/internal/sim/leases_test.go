package sim

import (
	"errors"
	"slices"
	"time"

	"github.com/quorate/quorate/internal/leaseproto"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
)

// leases returns a real manager on the caller's own clock.
func (c *caller) leases() *lease.Manager {
	return (*lease.Manager)(leaseproto.NewClient(c, c.now, nil))
}

func (c *caller) ttl() time.Duration { return max(c.By, lease.MinTTL) }

func (c *caller) grant() (lease.Lease, error) {
	held, err := c.leases().Grant(c.ctx, c.ttl())
	if c.report(err, "grant lease %v", held.ID); err == nil {
		c.w.model.promised(held.ID, c.clock.reaches(held.Deadline))
	}
	return held, err
}

func (c *caller) renew(id lease.ID) (lease.Lease, error) {
	held, err := c.leases().Renew(c.ctx, id)
	if c.report(err, "renew lease %v", id); err == nil {
		c.w.model.promised(id, c.clock.reaches(held.Deadline))
	}
	return held, err
}

// renewAny renews a lease that may or may not exist. Unlike most commands, a renewal is safe to
// repeat with no idempotency key.
func (c *caller) renewAny() { _, _ = c.renew(c.anyLease()) }

func (c *caller) anyLease() lease.ID { return lease.ID(1 + c.IntN(len(c.w.model.leases)+1)) }

// renewScattered renews leases in many blocks with each command, and so uses the renewal journal.
func (c *caller) renewScattered() {
	for range 1 + c.IntN(12) {
		ids := make([]lease.ID, 4+c.IntN(60))
		for i := range ids {
			ids[i] = c.anyLease()
		}
		outcomes, err := c.leases().RenewMany(c.ctx, ids)
		c.report(err, "renew %d leases", len(ids))
		for _, o := range outcomes {
			if o.Err == nil {
				c.w.model.promised(o.ID, c.clock.reaches(o.Deadline))
			}
		}
	}
}

// holdLease uses a lease a few times, often at the last moment, and then lets it expire or revokes it.
func (c *caller) holdLease() {
	held, err := c.grant()
	if err != nil {
		return
	}
	id := held.ID
	for i := range 1 + c.IntN(4) {
		if i > 0 {
			c.sleep(c.clock.reaches(held.Deadline) - c.w.now + held.TTL/50 + 20*ms - c.upTo(pick(c.dice, 40*ms, held.TTL)))
		}
		if c.w.ending {
			return
		}
		switch c.IntN(8) {
		case 0, 1, 2:
			_ = c.write(c.key(), []byte(c.name), kv.WithLease(id))
		case 3:
			c.tellLedger("attach " + id.String())
		case 4:
			c.lookUp(id)
		default:
			if renewed, err := c.renew(id); err == nil {
				held = renewed
			}
		}
	}
	if c.oneIn(4) {
		c.report(c.leases().Revoke(c.ctx, id), "revoke lease %v", id)
	}
}

func (c *caller) lookUp(id lease.ID) {
	_, err := c.leases().Lookup(c.ctx, id)
	c.report(err, "look up lease %v", id)
	if (err == nil || errors.Is(err, lease.ErrNotFound)) && (err == nil) != c.w.model.leases[id-1].existsAt(c.readAt) {
		c.w.violate(followsModel, "%s looks up lease %v at position %d, and gets the error %v", c.name, id, c.readAt, err)
	}
}

// grantMany grants leases that expire together. Seldom, it grants enough to fill a page of the
// service's table, since a restart loads older pages only later.
func (c *caller) grantMany() {
	n := 2 + c.IntN(8)
	if c.oneIn(30) && len(c.w.model.leases) < leaseproto.MaxPerRequest {
		n = leaseproto.MaxPerRequest
	}
	_, err := leaseproto.NewClient(c, c.now, nil).Propose(c.ctx, wire.LeaseCommand_KIND_GRANT, slices.Repeat([]uint64{leaseproto.ToMillis(c.ttl())}, n))
	if c.report(err, "grant %d leases", n); err == nil && n == leaseproto.MaxPerRequest {
		c.renewScattered()
	}
}
