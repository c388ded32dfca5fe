package machinewatch

import (
	"context"
	"errors"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/leaseproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// Listing is raftnode.Listing.
type Listing struct {
	Position uint64
	Values   map[string][]byte
}

// Apply brings the listing up to the next update of a watch of its prefix.
func (l *Listing) Apply(u Update) {
	if l.Values == nil {
		l.Values = map[string][]byte{}
	}
	for _, e := range u.Events {
		if e.Deleted {
			delete(l.Values, e.Key)
		} else {
			l.Values[e.Key] = e.Value
		}
	}
	l.Position = u.Position
}

// listAttempts is how often a listing starts, if the history is trimmed past it each time.
const listAttempts = 3

// List is raftnode.Node.List.
func List(ctx context.Context, conn rsm.Conn, prefix string) (l Listing, err error) {
	for range listAttempts {
		if l, err = list(ctx, conn, prefix); !errors.Is(err, kvproto.ErrHistoryGone) {
			break
		}
	}
	if err != nil {
		return Listing{}, explain(ctx, "list", prefix, err)
	}
	return l, nil
}

// list reads each page as of its own position, and then applies every change from the first page's position
// to the last's. A key that changed in between ends with its last change, and any other was the same at
// every one of those positions. So no server has to keep an old state for a listing.
func list(ctx context.Context, conn rsm.Conn, prefix string) (l Listing, _ error) {
	// Opening a watch begins the history.
	if err := follow(ctx, conn, prefix, nil, func(Update) bool { return false }); err != nil {
		return l, err
	}
	l.Values = map[string][]byte{}
	q, last := &wire.MachineKeysQuery{Prefix: []byte(prefix)}, uint64(0)
	for more := true; more; {
		answer, err := conn.Query(ctx, rsm.Query{Service: rsm.MachineHistory, Body: rsm.Encode(q)})
		if err != nil {
			return l, err
		}
		var page wire.MachineKeysPage
		if proto.Unmarshal(answer, &page) != nil || page.GetMore() && len(page.GetKeys()) == 0 {
			return l, leaseproto.ErrBadAnswer
		}
		if last, more = page.GetPosition(), page.GetMore(); q.From == nil {
			l.Position = last
		}
		for _, k := range page.GetKeys() {
			l.Values[string(k.GetKey())] = k.GetValue()
		}
		if more {
			q.From = append(slices.Clip(page.GetKeys()[len(page.GetKeys())-1].GetKey()), 0)
		}
	}
	if l.Position == last {
		return l, nil
	}
	err := follow(ctx, conn, prefix, new(l.Position), func(u Update) bool {
		l.Apply(u)
		return l.Position < last
	})
	return l, err
}
