package leaseproto

import (
	"cmp"
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/suspend"
	"github.com/quorate/quorate/internal/wire"
)

// Client sends requests to the lease service. It is the underlying type of lease.Manager, so a
// node or a client makes a Manager by converting a pointer, and package lease needs no
// exported constructor. It is safe for concurrent use.
type Client struct {
	conn             rsm.Conn
	now              func() time.Time
	clock            *suspend.Clock
	grants, renewals combiner[uint64]
	aliasedGrants    combiner[aliasedGrant]
}

// Answer is the result of a command.
type Answer struct {
	*wire.LeaseResult
	// These are the machine's total time suspended, before the command was first sent and after it
	// was answered. Reading that takes system calls, so the leases of one command share the readings.
	SuspendedBefore, SuspendedAfter time.Duration
}

// NewClient returns a client on conn. Now reads the monotonic clock, and clock measures how long
// the machine has been suspended.
func NewClient(conn rsm.Conn, now func() time.Time, clock *suspend.Clock) *Client {
	c := &Client{conn: conn, now: now, clock: clock}
	c.grants.send = func(ctx context.Context, ttlMillis []uint64) (Answer, error) {
		return c.Propose(ctx, wire.LeaseCommand_KIND_GRANT, ttlMillis)
	}
	c.renewals.send = func(ctx context.Context, ids []uint64) (Answer, error) {
		return c.Propose(ctx, wire.LeaseCommand_KIND_RENEW, ids)
	}
	c.aliasedGrants.send = c.sendAliasedGrants
	return c
}

// Conn returns the client's connection.
func (c *Client) Conn() rsm.Conn { return c.conn }

// Now returns the time, on a clock that keeps running while the machine is suspended.
func (c *Client) Now() time.Time { return c.now().Add(c.clock.Total()) }

// Monotonic returns the time, on a clock that stands still while the machine is suspended.
func (c *Client) Monotonic() time.Time { return c.now() }

// Clock returns the clock that measures suspensions.
func (c *Client) Clock() *suspend.Clock { return c.clock }

// Grant grants one lease, in a command that it may share with concurrent calls. It returns
// the command's result, and the lease's index in it.
func (c *Client) Grant(ctx context.Context, ttlMillis uint64) (Answer, int, error) {
	return c.grants.call(ctx, ttlMillis)
}

// Renew renews one lease, in a command that it may share with concurrent calls. It returns the
// command's result, and the lease's index in it.
func (c *Client) Renew(ctx context.Context, id uint64) (Answer, int, error) {
	result, at, err := c.renewals.call(ctx, id)
	if errors.Is(err, rsm.ErrDenied) {
		// The denial may have been for another lease that shared the command.
		result, err = c.renewals.send(ctx, []uint64{id})
		at = 0
	}
	return result, at, err
}

// Propose commits a grant of the given TTLs, or a renewal or revocation of the given IDs.
// It checks that the result accounts for each of them.
func (c *Client) Propose(ctx context.Context, kind wire.LeaseCommand_Kind, items []uint64) (Answer, error) {
	command := &wire.LeaseCommand{Kind: kind, Ids: items}
	if kind == wire.LeaseCommand_KIND_GRANT {
		command.TtlMillis, command.Ids = items, nil
	}
	return c.propose(ctx, command)
}

func (c *Client) propose(ctx context.Context, command *wire.LeaseCommand) (Answer, error) {
	renewal := command.GetKind() == wire.LeaseCommand_KIND_RENEW
	needsID := command.GetKind() == wire.LeaseCommand_KIND_GRANT && len(command.GetAliases()) == 0
	before := c.clock.Total()
	// A renewal may be repeated, since that only moves the deadline further off.
	answer, err := c.conn.Propose(ctx, rsm.Command{Service: rsm.Leases, Body: rsm.Encode(command), Repeatable: renewal, Urgent: renewal})
	if err != nil {
		return Answer{}, err
	}
	var result wire.LeaseResult
	if proto.Unmarshal(answer, &result) != nil || len(result.GetStatuses()) != len(command.GetIds())+len(command.GetAliases()) ||
		needsID && result.GetFirstId() == 0 || renewal && len(result.GetTtlMillis()) != len(command.GetIds()) {
		return Answer{}, rsm.OutcomeUnknown(ErrBadAnswer)
	}
	return Answer{&result, before, c.clock.Total()}, nil
}

// Query runs a look-up or a listing. It checks that the result describes each lease that was
// asked for or is listed.
func (c *Client) Query(ctx context.Context, query *wire.LeaseQuery) (*wire.LeaseResult, error) {
	answer, err := c.conn.Query(ctx, rsm.Query{Service: rsm.Leases, Body: rsm.Encode(query)})
	if err != nil {
		return nil, err
	}
	var result wire.LeaseResult
	err = proto.Unmarshal(answer, &result)
	n := cmp.Or(len(query.GetIds()), len(result.GetIds()))
	if err != nil || len(result.GetStatuses()) != len(query.GetIds()) ||
		len(result.GetTtlMillis()) != n || len(result.GetRemainingNanos()) != n || result.GetMore() && n == 0 {
		return nil, ErrBadAnswer
	}
	return &result, nil
}
