package storage

import (
	"io"

	"github.com/cockroachdb/pebble/v2"
)

// Snapshot is the state as of one moment, ready to be sent. Later commits and
// installs do not change it. It pins memory and files until it is closed.
type Snapshot struct {
	view    *View
	applied Applied
}

// Snapshot returns the state as it is now. It copies nothing.
func (s *State) Snapshot() (*Snapshot, error) {
	view, err := s.View()
	if err != nil {
		return nil, err
	}
	snap := &Snapshot{view: view}
	err = view.use(func(it *pebble.Iterator) (err error) {
		snap.applied, err = readApplied(it)
		return err
	})
	if err != nil {
		view.Close()
		return nil, err
	}
	return snap, nil
}

// Applied returns the snapshot's applied index, term and configuration.
func (s *Snapshot) Applied() Applied { return s.applied }

// WriteTo writes the stream that [State.Stage] reads. It calls Write once for each chunk, with
// a buffer that it reuses. A chunk is at most slightly over 256 KiB, however large a value is.
// WriteTo may be called more than once.
func (s *Snapshot) WriteTo(to io.Writer) (int64, error) {
	return WriteSnapshot(to, s.applied, func(visit func(key, value []byte) bool) error { return s.view.Scan(nil, nil, visit) })
}

// Scan is like [State.Scan].
func (s *Snapshot) Scan(lower, upper []byte, visit func(key, value []byte) bool) error {
	return s.view.Scan(lower, upper, visit)
}

// Close releases the Snapshot. It may be repeated.
func (s *Snapshot) Close() { s.view.Close() }

// Records iterates over the services' keys and values, in key order. It stops when visit
// returns false, and may reuse the slices that it passes.
type Records func(visit func(key, value []byte) bool) error

// WriteSnapshot encodes applied and records as a snapshot stream, and returns the number of bytes
// written.
func WriteSnapshot(to io.Writer, applied Applied, records Records) (int64, error) {
	record, err := applied.encode()
	if err != nil {
		return 0, err
	}
	w := newStreamWriter(to)
	w.record([]byte(appliedKey), record)
	err = records(func(key, value []byte) bool {
		w.record(key, value)
		return w.err == nil
	})
	if err != nil {
		return w.written, err
	}
	w.end()
	return w.written, w.err
}

// ReadSnapshot decodes a snapshot stream into its [Applied] and its keys and values. Those can be
// iterated only once, and are verified as they are read.
func ReadSnapshot(from io.Reader) (Applied, Records, error) {
	r, applied, err := newStreamReader(from)
	return applied, func(visit func(key, value []byte) bool) error {
		for {
			if key, value, more, err := r.next(); !more || !visit(key, value) {
				return err
			}
		}
	}, err
}
