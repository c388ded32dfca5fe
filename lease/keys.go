package lease

import (
	"context"
	"fmt"

	"github.com/quorate/quorate/internal/leaseproto"
	"github.com/quorate/quorate/internal/wire"
)

// Keys returns the keys that are attached to a lease, in order. They are what revoking it would
// delete from the key-value store. If the lease has ended, the error is [ErrNotFound].
//
// Keys of over 3 MiB in all are fetched in pages. A key that is attached or detached meanwhile may
// then be listed or not.
//
// An Authorize hook must allow the caller to read leases, and to read each key as a prefix.
// Otherwise the call fails, and reveals no key. A v0.1.0 server refuses the call.
func (m *Manager) Keys(ctx context.Context, id ID) (keys []string, _ error) {
	query := &wire.LeaseQuery{Kind: wire.LeaseQuery_KIND_KEYS, Ids: []uint64{uint64(id)}}
	for more := true; more; {
		page, err := m.client().Query(ctx, query)
		if more = page.GetMore(); more && len(page.GetKeys()) == 0 {
			err = leaseproto.ErrBadAnswer
		} else if err == nil {
			err = leaseproto.StatusError(page.GetStatuses()[0])
		}
		if err != nil {
			return nil, fmt.Errorf("list the keys of lease %v: %w", id, err)
		}
		for _, key := range page.GetKeys() {
			keys, query.After = append(keys, string(key)), key
		}
	}
	return keys, nil
}
