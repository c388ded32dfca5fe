package replica

import (
	"errors"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/raftnode/internal/apply"
	"github.com/quorate/quorate/raftnode/internal/core"
	"github.com/quorate/quorate/raftnode/internal/outside"
	"github.com/quorate/quorate/raftnode/internal/trace"
	"github.com/quorate/quorate/storage"
)

// state is the real store, as the applier and the keeper of outside state use it.
type state struct{ *storage.State }

func (s state) Commit(tx *rsm.Transaction, applied storage.Applied) error {
	batch := s.NewBatchFor(tx.Len(), tx.Size())
	defer batch.Discard()
	if err := tx.Flush(batch); err != nil {
		return err
	}
	return batch.Commit(applied)
}

// applierState is [apply.State]. It is only for the applier's goroutine.
type applierState struct{ state }

func (s applierState) Get(key []byte) (value []byte, found bool, err error) {
	return s.GetForUpdate(key)
}

// runWriter does the core's writes to the log.
func (r *Replica) runWriter(writes <-chan *core.Write) error {
	for {
		select {
		case <-r.life.Done():
			return nil
		case w := <-writes:
			if err := r.write(w); err != nil {
				return err
			}
			r.post(core.Written{})
		}
	}
}

func (r *Replica) write(w *core.Write) error {
	r.config.Meters.beginSync()
	defer r.config.Meters.endSync()
	if w.Reset != nil {
		return r.log.Reset(w.Reset.Index, w.Reset.Term, w.HardState)
	}
	r.config.Env.Trace.Emit(trace.Writing{Stopping: r.life.Done()})
	return r.log.Append(w.HardState, w.Entries)
}

func (r *Replica) runTruncator(truncations <-chan uint64) error {
	for {
		select {
		case <-r.life.Done():
			return nil
		case index := <-truncations:
			if err := r.config.Store.Truncate(r.life, index); err != nil && r.life.Err() == nil {
				return err
			}
		}
	}
}

// runApplier runs the jobs that the core assigns to the applier. Between jobs, it lets the services
// go on loading their state into memory.
func (r *Replica) runApplier(jobs *queue[core.Job]) error {
	defer r.config.Meters.applierIdle()
	defer r.images.stop()
	for r.life.Err() == nil {
		warming, err := r.applier.Warm()
		if err == nil && !warming {
			select {
			case <-jobs.ready:
			case do := <-r.interludes:
				err = do()
			case <-r.life.Done():
			}
		}
		if err == nil {
			err = r.doJobs(jobs.drain())
		}
		if err != nil && !errors.Is(err, apply.ErrStopping) && !errors.Is(err, outside.ErrStopping) {
			return err
		}
	}
	return nil
}

func (r *Replica) doJobs(jobs []core.Job) error {
	for _, job := range jobs {
		do := r.applier.Do
		if _, installs := job.(core.Install); installs {
			do = r.doExclusively
		}
		if err := do(job); err != nil {
			return err
		}
	}
	if err := r.applier.Flush(); err != nil {
		return err
	}
	return r.trimJournal()
}

// doExclusively does a job while neither the machine's Lead, its Persist nor any query is running.
func (r *Replica) doExclusively(job core.Job) error {
	r.images.stop()
	select {
	case r.leading <- struct{}{}:
		defer func() { <-r.leading }()
	case <-r.life.Done():
		return apply.ErrStopping
	}
	r.stateMu.Lock()
	defer r.stateMu.Unlock()
	return r.applier.Do(job)
}
