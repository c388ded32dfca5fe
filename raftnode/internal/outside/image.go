package outside

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/quorate/quorate/internal/rsm"
)

// chunkBytes is the most of an image that one record holds.
const chunkBytes = 256 << 10

// ErrStopping is returned by a Load that was abandoned because the node is stopping.
var ErrStopping = rsm.Errorf(rsm.ErrClosed, "the node is stopping")

var errAbandoned = errors.New("the snapshot is no longer wanted")

// Image is a snapshot of the machine that has yet to be written. The driver must iterate over its
// Records exactly once, and must wait for that to end before the next [Keeper.Load].
type Image struct {
	header   header
	snapshot Snapshot
	// exported says that the records include the header, since they are for another state.
	exported bool
	size     uint64
}

// Records returns the image's records, which run the machine's Persist. Any goroutine may use them.
func (im *Image) Records(ctx context.Context) Records {
	return func(visit func(key, value []byte) bool) error {
		w := &chunkWriter{generation: im.header.generation, visit: func(key, value []byte) bool { return ctx.Err() == nil && visit(key, value) }}
		if im.exported {
			w.emit(key(headerKey), im.header.encode())
		}
		// An image is complete only with its last record, so that is left out if anything has failed.
		if err := im.snapshot.Persist(ctx, w); err != nil && w.err == nil {
			return fmt.Errorf("write the machine's snapshot: %w", err)
		}
		w.endChunk()
		im.size = w.offset
		w.emit(key(imagePrefix, w.generation, endOffset), appendNumbers(nil, w.offset))
		return w.err
	}
}

// chunkWriter turns a stream into an image's records. It writes none after the first that is refused.
type chunkWriter struct {
	visit              func(key, value []byte) bool
	generation, offset uint64
	chunk              []byte
	err                error
}

func (w *chunkWriter) Write(p []byte) (written int, _ error) {
	for written < len(p) && w.err == nil {
		n := min(len(p)-written, chunkBytes-len(w.chunk))
		w.chunk, written = append(w.chunk, p[written:][:n]...), written+n
		if len(w.chunk) == chunkBytes {
			w.endChunk()
			w.chunk = make([]byte, 0, chunkBytes)
		}
	}
	return written, w.err
}

func (w *chunkWriter) endChunk() {
	if len(w.chunk) > 0 {
		w.emit(key(imagePrefix, w.generation, w.offset), w.chunk)
		w.offset, w.chunk = w.offset+uint64(len(w.chunk)), nil
	}
}

func (w *chunkWriter) emit(key, value []byte) {
	if w.err == nil && !w.visit(key, value) {
		w.err = errAbandoned
	}
}

// imageSize returns the size of a stored image.
func imageSize(state rsm.Reader, generation uint64) (size uint64, _ error) {
	value, _, err := state.Get(key(imagePrefix, generation, endOffset))
	if _, ok := readNumbers(value, &size); !ok {
		return 0, cmp.Or(err, damaged("the snapshot"))
	}
	return size, nil
}

// chunkReader reads a stored image. It keeps its first error, which the machine may not pass on.
type chunkReader struct {
	state                    rsm.Reader
	stopping                 func() bool
	generation, offset, size uint64
	unread                   []byte
	err                      error
}

func (r *chunkReader) Read(p []byte) (int, error) {
	if len(r.unread) == 0 && r.err == nil {
		if r.offset == r.size {
			return 0, io.EOF
		}
		r.unread, r.err = r.next()
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, r.err
}

func (r *chunkReader) next() ([]byte, error) {
	if r.stopping() {
		return nil, ErrStopping
	}
	chunk, _, err := r.state.Get(key(imagePrefix, r.generation, r.offset))
	if r.offset += uint64(len(chunk)); len(chunk) == 0 || r.offset > r.size {
		return nil, cmp.Or(err, damaged("the snapshot"))
	}
	return chunk, nil
}
