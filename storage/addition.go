package storage

import (
	"cmp"
	"context"
	"fmt"
)

// Addition is a set of keys on the disk, which have yet to be added to the state. It is for data
// that is too large for a batch.
type Addition struct{ tables *Staged }

// Prepare writes records beside the state. Its memory use does not depend on their size, and it may
// run concurrently with any other call. The result must be added or discarded.
func (s *State) Prepare(records Records) (*Addition, error) {
	st, err := s.newStaged()
	if err != nil {
		return nil, err
	}
	readErr := records(func(key, value []byte) bool {
		if !isServiceKey(key) || len(key)+len(value) > maxRecordSize {
			err = fmt.Errorf("key %.64q is reserved, or its value is too large", key)
		} else {
			err = st.use(func() error { return st.add(key, value) })
		}
		return err == nil
	})
	if err = cmp.Or(err, readErr); err == nil {
		err = st.use(st.finishTable)
	}
	if err != nil {
		st.Discard()
		return nil, err
	}
	return &Addition{st}, nil
}

// Add adds the keys to the state, atomically and durably. Batches that were committed earlier do not
// become durable with it. Like a commit, it is for one goroutine at a time.
func (a *Addition) Add() error {
	st := a.tables
	defer st.Discard()
	defer st.state.pacer.suspend()()
	st.state.resetCaches()
	return st.use(func() error {
		return st.state.idle.change(func() error { return st.state.db.Ingest(context.Background(), st.paths) })
	})
}

// Discard deletes the keys, unless they have been added.
func (a *Addition) Discard() { a.tables.Discard() }
