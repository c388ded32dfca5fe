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
	err = view.iter.use(func(it *pebble.Iterator) (err error) {
		snap.applied, err = readApplied(it)
		return err
	})
	if err != nil {
		view.Close()
		return nil, err
	}
	return snap, nil
}

// Applied returns how far the state had come.
func (s *Snapshot) Applied() Applied { return s.applied }

// WriteTo writes the stream that [State.Stage] reads. Each Write is one chunk,
// of little more than 256 KiB at most however large a value is, and reuses the
// last one's buffer. WriteTo may be called again.
func (s *Snapshot) WriteTo(to io.Writer) (int64, error) {
	return WriteSnapshot(to, s.applied, func(visit func(key, value []byte) bool) error { return s.view.Scan(nil, nil, visit) })
}

// Close releases the Snapshot. It may be repeated.
func (s *Snapshot) Close() { s.view.Close() }

// Records is the services' keys and values, in order. It stops when visit
// returns false, and may reuse the slices that it passes.
type Records func(visit func(key, value []byte) bool) error

// WriteSnapshot writes the stream of a state that holds the given records.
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

// ReadSnapshot returns the records of a stream, which are verified as
// [State.Stage] would while they are visited, once.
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
