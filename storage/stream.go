package storage

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
)

// A snapshot stream has two layers. The outer layer is a header and then chunks:
//
//	header = "quorate snapshot" version:4
//	chunk  = length:4 payload checksum:4
//
// Each checksum covers the whole stream so far, except for earlier checksums. So a chunk that
// is lost, repeated or out of order is detected like an altered one. An empty chunk ends the
// stream. The inner layer is the concatenated payloads, which form records:
//
//	record = keyLength:4 valueLength:4 key value
//
// The first is the applied record. The rest are the services' keys, in order.
const (
	streamMagic  = "quorate snapshot"
	streamFormat = 1
	maxChunkSize = 256 << 10
	wordSize     = 4
)

func damagedStream(format string, args ...any) error {
	return fmt.Errorf("the snapshot is %w: %w; use another copy", ErrDamaged, fmt.Errorf(format, args...))
}

// streamWriter writes a stream, with one Write for each chunk. After the first error it writes
// nothing more.
type streamWriter struct {
	to      io.Writer
	written int64
	err     error
	crc     uint32
	// pending is what the next Write sends. The chunk's payload begins at offset payload in
	// it.
	pending []byte
	payload int
}

func newStreamWriter(to io.Writer) *streamWriter {
	w := &streamWriter{to: to}
	w.begin(binary.BigEndian.AppendUint32([]byte(streamMagic), streamFormat))
	return w
}

// begin starts a chunk after prefix, leaving room for its length.
func (w *streamWriter) begin(prefix []byte) {
	w.pending = binary.BigEndian.AppendUint32(prefix, 0)
	w.payload = len(w.pending)
}

func (w *streamWriter) record(key, value []byte) {
	lengths := binary.BigEndian.AppendUint32(make([]byte, 0, 2*wordSize), uint32(len(key)))
	w.add(binary.BigEndian.AppendUint32(lengths, uint32(len(value))))
	w.add(key)
	w.add(value)
}

func (w *streamWriter) add(p []byte) {
	for len(p) > 0 && w.err == nil {
		room := w.payload + maxChunkSize - len(w.pending)
		if room == 0 {
			w.send()
			continue
		}
		n := min(room, len(p))
		w.pending, p = append(w.pending, p[:n]...), p[n:]
	}
}

func (w *streamWriter) send() {
	if w.err != nil {
		return
	}
	binary.BigEndian.PutUint32(w.pending[w.payload-wordSize:], uint32(len(w.pending)-w.payload))
	w.crc = crc32.Update(w.crc, castagnoli, w.pending)
	w.pending = binary.BigEndian.AppendUint32(w.pending, w.crc)
	n, err := w.to.Write(w.pending)
	if err == nil && n < len(w.pending) {
		err = io.ErrShortWrite
	}
	w.written, w.err = w.written+int64(n), err
	w.begin(w.pending[:0])
}

// end sends the last chunk of data, which is never empty, and then the empty chunk that ends the
// stream.
func (w *streamWriter) end() {
	w.send()
	w.send()
}

// streamReader reads a stream. It uses no byte before its checksum has passed,
// and allocates only as the bytes arrive.
type streamReader struct {
	from   io.Reader
	offset int64
	crc    uint32
	// chunk is the read buffer, and unread is the part of its payload that is not yet
	// consumed.
	chunk, unread []byte
	// current holds the last record, and previous the key of the one before. Current is a part of
	// chunk, or else of joined if the record spans chunks.
	current, joined, previous []byte
}

// newStreamReader reads the header and the applied record.
func newStreamReader(from io.Reader) (*streamReader, Applied, error) {
	r := &streamReader{from: from}
	header, err := r.read(len(streamMagic) + wordSize)
	if err != nil {
		return nil, Applied{}, err
	}
	if !bytes.HasPrefix(header, []byte(streamMagic)) {
		return nil, Applied{}, damagedStream("it starts with %q, so it may not be a snapshot at all", header)
	}
	switch format := binary.BigEndian.Uint32(header[len(streamMagic):]); {
	case format > streamFormat:
		return nil, Applied{}, fmt.Errorf("the snapshot was %w", newerFormat(uint64(format), streamFormat))
	case format < streamFormat:
		return nil, Applied{}, damagedStream("there is no format %d", format)
	}
	r.crc = crc32.Update(0, castagnoli, header)

	key, value, more, err := r.record()
	if err != nil {
		return nil, Applied{}, err
	}
	if !more || string(key) != appliedKey {
		return nil, Applied{}, damagedStream("it does not start with the applied record")
	}
	applied, err := decodeApplied(value)
	if err != nil {
		return nil, Applied{}, damagedStream("%w", err)
	}
	return r, applied, nil
}

// next returns the stream's next key and value, which are valid until the next call. At the end of
// the stream it checks that no bytes follow.
func (r *streamReader) next() (key, value []byte, more bool, err error) {
	key, value, more, err = r.record()
	switch {
	case err != nil:
		return nil, nil, false, err
	case !more:
		return nil, nil, false, r.checkEnd()
	case !isServiceKey(key):
		return nil, nil, false, damagedStream("key %.64q is reserved", key)
	case bytes.Compare(key, r.previous) <= 0:
		return nil, nil, false, damagedStream("key %.64q is out of order", key)
	}
	r.previous = append(r.previous[:0], key...)
	return key, value, true, nil
}

func (r *streamReader) checkEnd() error {
	switch _, err := io.ReadFull(r.from, make([]byte, 1)); err {
	case io.EOF: // A wrapped EOF is a broken connection, not an end.
		return nil
	case nil:
		return damagedStream("it goes on after its end, at byte %d", r.offset)
	default:
		return fmt.Errorf("read the snapshot: %w", err)
	}
}

func (r *streamReader) record() (key, value []byte, more bool, err error) {
	if more, err := r.fill(); !more {
		return nil, nil, false, err
	}
	if err := r.take(2 * wordSize); err != nil {
		return nil, nil, false, err
	}
	keySize := int64(binary.BigEndian.Uint32(r.current))
	size := keySize + int64(binary.BigEndian.Uint32(r.current[wordSize:]))
	if size > maxRecordSize {
		return nil, nil, false, damagedStream("a record has %d bytes, and the limit is %d", size, maxRecordSize)
	}
	if err := r.take(int(size)); err != nil {
		return nil, nil, false, err
	}
	return r.current[:keySize], r.current[keySize:], true, nil
}

// take moves the next size bytes of payload into current.
func (r *streamReader) take(size int) error {
	if size <= len(r.unread) {
		r.current, r.unread = r.unread[:size:size], r.unread[size:]
		return nil
	}
	defer func() { r.joined = r.current }()
	for r.current = r.joined[:0]; len(r.current) < size; {
		if more, err := r.fill(); err != nil {
			return err
		} else if !more {
			return damagedStream("it ends inside a record")
		}
		n := min(size-len(r.current), len(r.unread))
		r.current, r.unread = append(r.current, r.unread[:n]...), r.unread[n:]
	}
	return nil
}

// fill reads and verifies the next chunk, if all of the previous one has been consumed. It returns
// false at the empty chunk that ends the stream.
func (r *streamReader) fill() (more bool, err error) {
	if len(r.unread) > 0 {
		return true, nil
	}
	start := r.offset
	length, err := r.read(wordSize)
	if err != nil {
		return false, err
	}
	size := binary.BigEndian.Uint32(length)
	if size > maxChunkSize {
		return false, damagedStream("the chunk at byte %d claims %d bytes", start, size)
	}
	r.crc = crc32.Update(r.crc, castagnoli, length)
	chunk, err := r.read(int(size) + wordSize)
	if err != nil {
		return false, err
	}
	r.crc = crc32.Update(r.crc, castagnoli, chunk[:size])
	if r.crc != binary.BigEndian.Uint32(chunk[size:]) {
		return false, damagedStream("the chunk at byte %d fails its checksum", start)
	}
	r.unread = chunk[:size]
	return size > 0, nil
}

// read returns the next size bytes of the stream, valid until the next call.
func (r *streamReader) read(size int) ([]byte, error) {
	r.chunk = slices.Grow(r.chunk[:0], size)[:size]
	n, err := io.ReadFull(r.from, r.chunk)
	r.offset += int64(n)
	switch {
	case errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF):
		return nil, damagedStream("it is cut off at byte %d", r.offset)
	case err != nil:
		return nil, fmt.Errorf("read the snapshot: %w", err)
	}
	return r.chunk, nil
}
