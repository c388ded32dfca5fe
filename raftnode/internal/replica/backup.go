package replica

import (
	"context"

	"github.com/quorate/quorate/storage"
)

// Snapshot returns a state that has everything that was committed before the
// call. The caller closes it.
func (r *Replica) Snapshot(ctx context.Context) (*storage.Snapshot, error) {
	if err := r.Barrier(ctx); err != nil {
		return nil, err
	}
	return r.state.Snapshot()
}
