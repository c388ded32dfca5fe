package client

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/leaseproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// MachineKey is a key of the cluster's state machine, with its value.
type MachineKey struct {
	Key   string
	Value []byte
}

// MachineKeys yields the keys of the cluster's state machine that start with prefix, in order, as its
// Apply stored them. An error is the last thing yielded. It is for operators' tools: the caller needs
// the action auth.Backup, and so with TLS an operator's certificate. A v0.1.0 server refuses the call.
//
// Keys are fetched a page at a time as the loop asks for them, so any number can be listed in little
// memory. Each page is as of its own moment: no key appears twice, and every one that exists
// throughout appears.
func (c *Client) MachineKeys(ctx context.Context, prefix string, options ...ReadOption) iter.Seq2[MachineKey, error] {
	return func(yield func(MachineKey, error) bool) {
		q := &wire.MachineKeysQuery{Prefix: []byte(prefix)}
		for more := true; more; {
			query := rsm.MachineQuery(rsm.Encode(q), options)
			query.Service = rsm.Core
			answer, err := c.conn.Query(ctx, query)
			if err != nil && err.Error() == errors.ErrUnsupported.Error() { // A v0.1.0 server says no more than this.
				err = rsm.Errorf(ErrIncompatible, "the server runs v0.1.0: upgrade it, or read a backup")
			}
			var page wire.MachineKeysPage
			if err == nil && (proto.Unmarshal(answer, &page) != nil || page.GetMore() && len(page.GetKeys()) == 0) {
				err = leaseproto.ErrBadAnswer
			}
			if err != nil {
				yield(MachineKey{}, fmt.Errorf("list the machine's keys: %w", err))
				return
			}
			more = page.GetMore()
			for _, k := range page.GetKeys() {
				if q.From = append(append(q.From[:0], k.GetKey()...), 0); !yield(MachineKey{string(k.GetKey()), k.GetValue()}, nil) {
					return
				}
			}
		}
	}
}
