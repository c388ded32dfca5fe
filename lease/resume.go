package lease

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/quorate/quorate/internal/rsm"
)

// ErrHasLocks means that [Manager.ResumeSession] refused a lease, because an earlier
// session holds or awaits a lock or an election on it.
var ErrHasLocks = errors.New("an earlier session holds or awaits a lock on the lease: start a new session, and let this lease run out")

// lockInheritor is an [rsm.Conn] whose owner deals with an earlier session's locks itself.
type lockInheritor interface{ FreesEarlierLocks() }

// ResumeSession is [Manager.NewSession] for a lease that exists already, such as
// one from before a restart. Whatever hangs on the lease stays. If it is too late
// to renew the lease, the error is [ErrNotFound].
//
// If an earlier session left a place in a lock or an election on the lease, the error
// is [ErrHasLocks] and the lease is not renewed. Nobody would ever give up that place,
// and to delete it is not safe while the earlier process may still be running.
func (m *Manager) ResumeSession(ctx context.Context, id ID) (*Session, error) {
	if _, inherits := m.client().Conn().(lockInheritor); !inherits {
		if err := m.refuseLocks(ctx, id); err != nil {
			return nil, fmt.Errorf("resume lease %v: %w", id, rsm.NotApplied(err))
		}
	}
	l, err := m.Renew(ctx, id)
	if err != nil {
		return nil, err
	}
	return m.startSession(ctx, l)
}

func (m *Manager) refuseLocks(ctx context.Context, id ID) error {
	result, err := m.lookup(ctx, id)
	if err == nil && slices.Contains(result.GetIds(), uint64(id)) {
		return ErrHasLocks
	}
	return err
}
