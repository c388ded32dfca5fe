package storage

import (
	"errors"
	"fmt"

	"github.com/cockroachdb/pebble/v2"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
)

const (
	// maxRecordSize limits the size of a key and its value together. The snapshot reader has
	// the same limit, so it accepts every record that can be stored.
	maxRecordSize = 64 << 20
	// maxBatchSize is well below the batch size at which pebble panics.
	maxBatchSize = 1 << 30
)

var errBatchEnded = errors.New("the batch has been committed or discarded")

// Batch collects writes that are applied to the state atomically. It is not safe for
// concurrent use. It copies the keys and values that it is given.
type Batch struct {
	state *State
	batch *pebble.Batch // Nil after Commit or Discard.
	// deletions is as for [compactor.noteDeletions].
	deletions int64
}

// NewBatch starts a batch, which must end in Commit or Discard.
func (s *State) NewBatch() *Batch { return &Batch{state: s, batch: s.db.NewBatch()} }

// NewBatchFor is like NewBatch, for a known number of writes whose keys and values have size bytes
// in all. A large batch then takes its memory once, and not by repeated doubling.
func (s *State) NewBatchFor(writes, size int) *Batch {
	// Pebble frames a write with a kind and two lengths. It reuses the memory of small batches.
	const framing, appliedRecord, reused = 11, 4 << 10, 1 << 20
	if size += writes*framing + appliedRecord; size <= reused {
		return s.NewBatch()
	}
	return &Batch{state: s, batch: s.db.NewBatchWithSize(min(size, maxBatchSize))}
}

// Set stores value under key. The two together are limited to 64 MiB.
func (b *Batch) Set(key, value []byte) error {
	if err := b.checkWrite(key, len(key)+len(value)); err != nil {
		return err
	}
	return b.batch.Set(key, value, nil)
}

// Delete removes key, if it is there.
func (b *Batch) Delete(key []byte) error {
	if err := b.checkWrite(key, len(key)); err != nil {
		return err
	}
	b.deletions++
	return b.batch.Delete(key, nil)
}

// DeleteRange removes the keys in [lower, upper).
func (b *Batch) DeleteRange(lower, upper []byte) error {
	if err := b.checkWrite(lower, len(lower)+len(upper)); err != nil {
		return err
	}
	b.deletions += manyDeletions
	return b.batch.DeleteRange(lower, upper, nil)
}

func (b *Batch) checkWrite(key []byte, size int) error {
	switch {
	case b.batch == nil:
		return errBatchEnded
	case !isServiceKey(key):
		return fmt.Errorf("key %.64q is empty or starts with a zero byte, and such keys are reserved", key)
	case size > maxRecordSize:
		return rsm.Errorf(rsm.ErrLimit, "key %.64q and its value have %d bytes, and the limit is %d", key, size, maxRecordSize)
	case b.batch.Len()+size > maxBatchSize:
		return rsm.Errorf(rsm.ErrLimit, "one transaction may write at most %d bytes", maxBatchSize)
	}
	return nil
}

// Commit atomically writes the batch together with a, which describes the last log entry applied,
// and ends the batch. It does not wait for the disk: see [State.Flush]. The applied index must not
// decrease.
func (b *Batch) Commit(a Applied) error {
	if b.batch == nil {
		return errBatchEnded
	}
	defer b.Discard()
	s := b.state
	if err := s.guard.enter(); err != nil {
		return err
	}
	defer s.guard.leave()
	if err := s.checkForward(a); err != nil {
		return err
	}
	record, err := a.encode()
	if err != nil {
		return err
	}
	if err = errors.Join(s.cache.update(b.batch), s.filters.update(b.batch), b.batch.Set([]byte(appliedKey), record, nil)); err == nil {
		s.pacer.committed(s.db, b.batch.Len())
		err = s.idle.change(func() error { return b.batch.Commit(pebble.NoSync) })
	}
	if err := s.fault.check(err); err != nil {
		return err
	}
	s.compactor.noteDeletions(b.deletions)
	// The caller may change a.Conf later, so keep a copy. The configuration rarely changes, so
	// the previous copy can usually be reused.
	if old := s.Applied().Conf; a.Conf == old || proto.Equal(a.Conf, old) {
		a.Conf = old
	} else if a, err = decodeApplied(record); err != nil {
		return err
	}
	s.applied.Store(&a)
	return nil
}

// Discard ends the batch without writing it. After Commit it does nothing.
func (b *Batch) Discard() {
	if b.batch != nil {
		_ = b.batch.Close()
		b.batch = nil
	}
}
