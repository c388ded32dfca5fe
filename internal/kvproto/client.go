package kvproto

import (
	"context"
	"slices"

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

// Propose commits a command, and returns its result.
func (c *Client) Propose(ctx context.Context, command *wire.KVCommand, idempotencyKey string) (*wire.KVResult, error) {
	if err := ValidateCommand(command); err != nil {
		return nil, rsm.NotApplied(err)
	}
	answer, err := c.conn.Propose(ctx, rsm.Command{Service: rsm.KV, Body: rsm.Encode(command), Key: idempotencyKey})
	if err != nil {
		return nil, err
	}
	var result wire.KVResult
	if proto.Unmarshal(answer, &result) != nil || len(command.GetKey()) > 0 && result.GetRevision() == 0 || !answers(command.GetTxn(), result.GetOutcome()) {
		return nil, rsm.OutcomeUnknown(leaseproto.ErrBadAnswer)
	}
	return &result, nil
}

// Query reads a key or a page of keys.
func (c *Client) Query(ctx context.Context, query *wire.KVQuery, stale bool) (*wire.KVPage, error) {
	var page wire.KVPage
	if err := c.Ask(ctx, query, stale, &page); err != nil {
		return nil, err
	}
	if page.GetMore() && len(page.GetEntries()) == 0 {
		return nil, leaseproto.ErrBadAnswer
	}
	return &page, nil
}

// Read runs a transaction that has no write. Paged is as in [wire.KVQuery].
func (c *Client) Read(ctx context.Context, txn *wire.KVTxn, paged, stale bool) (*wire.KVResult, error) {
	var result wire.KVResult
	if err := c.Ask(ctx, &wire.KVQuery{Kind: wire.KVQuery_KIND_TXN, Txn: txn, Paged: paged}, stale, &result); err != nil {
		return nil, err
	}
	if !answers(txn, result.GetOutcome()) {
		return nil, leaseproto.ErrBadAnswer
	}
	return &result, nil
}

// Ask runs a query of any kind, and decodes the answer.
func (c *Client) Ask(ctx context.Context, query *wire.KVQuery, stale bool, into proto.Message) error {
	if err := ValidateQuery(query); err != nil {
		return err
	}
	answer, err := c.conn.Query(ctx, rsm.Query{Service: rsm.KV, Body: rsm.Encode(query), Stale: stale})
	if err == nil && proto.Unmarshal(answer, into) != nil {
		err = leaseproto.ErrBadAnswer
	}
	return err
}

// answers reports whether an outcome has the shape of a transaction, which may be nil.
func answers(txn *wire.KVTxn, outcome *wire.KVOutcome) bool {
	return slices.EqualFunc(Branch(txn, outcome.GetSucceeded()), outcome.GetOutcomes(), func(op *wire.KVOp, own *wire.KVOutcome) bool {
		return answers(op.GetTxn(), own) && (!own.GetMore() || len(own.GetEntries()) > 0)
	})
}
