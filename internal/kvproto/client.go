package kvproto

import (
	"context"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/leaseproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// Client sends requests to the key-value service. It is the underlying type of kv.Manager,
// for the reason given at [leaseproto.Client]. It is safe for concurrent use.
type Client struct{ conn rsm.Conn }

// NewClient returns a client on conn.
func NewClient(conn rsm.Conn) *Client { return &Client{conn} }

// Conn returns the client's connection.
func (c *Client) Conn() rsm.Conn { return c.conn }

// Propose commits a put or a delete, and returns its revision.
func (c *Client) Propose(ctx context.Context, command *wire.KVCommand, idempotencyKey string) (revision uint64, err error) {
	if err := ValidateCommand(command); err != nil {
		return 0, rsm.NotApplied(err)
	}
	answer, err := c.conn.Propose(ctx, rsm.Command{Service: rsm.KV, Body: rsm.Encode(command), Key: idempotencyKey})
	if err != nil {
		return 0, err
	}
	var result wire.KVResult
	if proto.Unmarshal(answer, &result) != nil || result.GetRevision() == 0 {
		return 0, rsm.OutcomeUnknown(leaseproto.ErrBadAnswer)
	}
	return result.GetRevision(), nil
}

// Query reads a key or a page of keys.
func (c *Client) Query(ctx context.Context, query *wire.KVQuery, stale bool) (*wire.KVPage, error) {
	if err := ValidateQuery(query); err != nil {
		return nil, err
	}
	answer, err := c.conn.Query(ctx, rsm.Query{Service: rsm.KV, Body: rsm.Encode(query), Stale: stale})
	if err != nil {
		return nil, err
	}
	var page wire.KVPage
	if proto.Unmarshal(answer, &page) != nil || page.GetMore() && len(page.GetEntries()) == 0 {
		return nil, leaseproto.ErrBadAnswer
	}
	return &page, nil
}
