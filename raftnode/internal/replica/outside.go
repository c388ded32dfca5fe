package replica

import (
	"context"
	"errors"
	"io"
	"sync"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/raftnode/internal/outside"
	"github.com/quorate/quorate/storage"
)

// This file drives the [outside.Keeper]. It writes the machine's images, each on a goroutine of its
// own, while the applier goes on.

// Update implements [outside.Store].
func (s state) Update(write func(rsm.Writer) error) error {
	batch := s.NewBatch()
	defer batch.Discard()
	if err := write(batch); err != nil {
		return err
	}
	return batch.Commit(s.Applied())
}

// Prepare implements [outside.Store].
func (s state) Prepare(records outside.Records) (outside.Prepared, error) {
	addition, err := s.State.Prepare(records)
	if err != nil {
		return nil, err
	}
	return addition, nil
}

var errImageAbandoned = rsm.Errorf(rsm.ErrInterrupted, "the node has stopped, or is replacing its state with the leader's")

// imageWriters owns the goroutines that run the machine's Persist. Only the applier's goroutine uses it.
type imageWriters struct {
	running sync.WaitGroup
	ctx     context.Context //nolint:containedctx // It ends the goroutines that are running.
	cancel  context.CancelCauseFunc
}

func (w *imageWriters) start(write func(ctx context.Context)) {
	if w.ctx == nil {
		w.ctx, w.cancel = context.WithCancelCause(context.Background())
	}
	ctx := w.ctx
	w.running.Go(func() { write(ctx) })
}

// stop abandons every image, and waits until the machine has released them.
func (w *imageWriters) stop() {
	if w.ctx != nil {
		w.cancel(errImageAbandoned)
		w.running.Wait()
		w.ctx = nil
	}
}

// betweenTransactions hands a function to the applier's goroutine, and reports whether that took it.
// The function then runs at once, and its error stops the replica.
func (r *Replica) betweenTransactions(ctx context.Context, do func() error) bool {
	select {
	case r.interludes <- do:
		return true
	case <-ctx.Done():
	case <-r.life.Done():
	}
	return false
}

// trimJournal lets the keeper trim its journal, and stores the image that it may ask for.
func (r *Replica) trimJournal() error {
	keeper := r.config.Outside
	if keeper == nil {
		return nil
	}
	image, err := keeper.Trim()
	if image != nil {
		r.images.start(func(ctx context.Context) {
			prepared, err := state{r.state}.Prepare(image.Records(ctx))
			if !r.betweenTransactions(ctx, func() error { return keeper.Saved(prepared, err) }) && err == nil {
				prepared.Discard()
			}
		})
	}
	return err
}

// Snapshot is the whole state as of one moment, for another node or a backup. It must be closed.
type Snapshot struct {
	*storage.Snapshot
	// The rest are set only if the machine's state is in a database. Records has the database's image.
	// It is closed at the end of that, and err then says whether it was complete.
	records chan [2][]byte
	err     error
	ctx     context.Context //nolint:containedctx // It ends the image.
	cancel  context.CancelCauseFunc
}

// snapshot returns the state as it is now. Ctx applies until that is closed.
func (r *Replica) snapshot(ctx context.Context) (*Snapshot, error) {
	if keeper := r.config.Outside; keeper == nil || keeper.Form != outside.InDatabase {
		stored, err := r.state.Snapshot()
		return &Snapshot{Snapshot: stored}, err
	}
	s := &Snapshot{records: make(chan [2][]byte)}
	s.ctx, s.cancel = context.WithCancelCause(ctx)
	// The two parts are taken with no command between them.
	taken, abandoned := make(chan error), s.ctx.Done()
	r.betweenTransactions(s.ctx, func() error {
		err, fatal := r.export(s)
		if fatal != nil {
			return fatal
		}
		select {
		case taken <- err:
		case <-abandoned:
			if err == nil {
				s.Close()
			}
		}
		return nil
	})
	var err error
	select {
	case err = <-taken:
	case <-abandoned:
		err = context.Cause(s.ctx)
	case <-r.life.Done():
		err = context.Cause(r.life)
	}
	if err != nil {
		s.cancel(err)
		return nil, err
	}
	return s, nil
}

// export fills s in, on the applier's goroutine. The errors are as for [outside.Keeper.Export].
func (r *Replica) export(s *Snapshot) (err, fatal error) {
	keeper := r.config.Outside
	if s.Snapshot, err = r.state.Snapshot(); err != nil {
		return err, nil
	}
	image, err, fatal := keeper.Export()
	if image == nil {
		keeper.Report(err)
		s.Snapshot.Close()
		return err, fatal
	}
	r.images.start(func(ctx context.Context) {
		defer context.AfterFunc(ctx, func() { s.cancel(context.Cause(ctx)) })()
		// The records pass through a channel so that a reader that is stuck, as on a backup's file,
		// cannot keep the machine from releasing its snapshot.
		s.err = image.Records(s.ctx)(func(key, value []byte) bool {
			select {
			case s.records <- [2][]byte{key, value}:
				return true
			case <-s.ctx.Done():
				return false
			}
		})
		wanted := s.ctx.Err() == nil
		close(s.records)
		if wanted {
			r.betweenTransactions(ctx, func() error { keeper.Report(s.err); return nil })
		}
	})
	return nil, nil
}

// WriteTo writes the stream that [storage.State.Stage] reads. It may be called once.
func (s *Snapshot) WriteTo(to io.Writer) (int64, error) {
	if s.records == nil {
		return s.Snapshot.WriteTo(to)
	}
	return storage.WriteSnapshot(to, s.Applied(), func(visit func(key, value []byte) bool) error {
		more := true
		err := s.Scan(nil, []byte{byte(rsm.Outside)}, func(key, value []byte) bool { more = visit(key, value); return more })
		for more && err == nil {
			select {
			case record, open := <-s.records:
				if !open && s.err != nil {
					return errors.Join(context.Cause(s.ctx), s.err)
				}
				more = open && visit(record[0], record[1])
			case <-s.ctx.Done():
				return context.Cause(s.ctx)
			}
		}
		return err
	})
}

// Close releases the snapshot. It does not wait for the machine to release its part.
func (s *Snapshot) Close() {
	if s.cancel != nil {
		s.cancel(nil)
	}
	s.Snapshot.Close()
}
