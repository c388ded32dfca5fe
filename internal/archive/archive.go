// Package archive is the format of a backup: a header, a snapshot, and a digest
// of both. It takes the snapshot as bytes, so a client can verify a backup
// without linking the storage engine.
//
//	backup = "quorate backup\n" format:4 length:4 header checksum:4 snapshot trailer
//	trailer = "\nend of backup\n" digest:32
//
// The header has a checksum of its own because it is acted on before the rest
// has been read. The digest is the SHA-256 of everything before the trailer.
package archive

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"hash"
	"hash/crc32"
	"io"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

const (
	magic   = "quorate backup\n"
	endMark = "\nend of backup\n"
	format  = 1

	wordSize      = 4
	trailerSize   = len(endMark) + sha256.Size
	maxHeaderSize = 64 << 10
	bufferSize    = 256 << 10
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Write writes a backup, and returns how many bytes it wrote.
func Write(to io.Writer, header *wire.BackupHeader, snapshot io.WriterTo) (int64, error) {
	encoded, err := proto.Marshal(header)
	if err != nil {
		return 0, err
	}
	front := binary.BigEndian.AppendUint32([]byte(magic), format)
	front = append(binary.BigEndian.AppendUint32(front, uint32(len(encoded))), encoded...)
	front = binary.BigEndian.AppendUint32(front, crc32.Checksum(front, castagnoli))

	digest := sha256.New()
	digested := io.MultiWriter(to, digest)
	n, err := digested.Write(front)
	if err != nil {
		return int64(n), err
	}
	written, err := snapshot.WriteTo(digested)
	if written += int64(n); err != nil {
		return written, err
	}
	last, err := bytes.NewReader(digest.Sum([]byte(endMark))).WriteTo(to)
	return written + last, err
}

// Reader reads the snapshot in a backup. It returns io.EOF only after it has verified the
// whole backup, so the caller must not trust the data before then.
type Reader struct {
	Header *wire.BackupHeader

	from   *bufio.Reader
	digest hash.Hash
	size   int64
	err    error // Once set, every Read returns it.
}

func damaged(format string, args ...any) error {
	return fmt.Errorf("the backup is %w: %s; use another copy", rsm.ErrDamaged, fmt.Sprintf(format, args...))
}

// NewReader reads and verifies the header.
func NewReader(from io.Reader) (*Reader, error) {
	r := &Reader{from: bufio.NewReaderSize(from, bufferSize), digest: sha256.New(), Header: &wire.BackupHeader{}}
	const fixed = len(magic) + 2*wordSize
	front, err := r.from.Peek(fixed)
	if start := front[:min(len(front), len(magic))]; !bytes.HasPrefix([]byte(magic), start) {
		return nil, rsm.Errorf(rsm.ErrDamaged, "this is not a quorate backup: it starts with %q; if it was compressed, decompress it first", start)
	}
	if err != nil {
		return nil, cutOff(int64(len(front)), err)
	}
	if found := binary.BigEndian.Uint32(front[len(magic):]); found > format {
		return nil, fmt.Errorf("the backup was %w (%d, and this build reads up to %d); use the release that wrote it, or a later one",
			rsm.ErrNewerFormat, found, format)
	}
	size := binary.BigEndian.Uint32(front[fixed-wordSize:])
	if size > maxHeaderSize {
		return nil, damaged("its header has been altered")
	}
	end := fixed + int(size)
	if front, err = r.from.Peek(end + wordSize); err != nil {
		return nil, cutOff(int64(len(front)), err)
	}
	if crc32.Checksum(front[:end], castagnoli) != binary.BigEndian.Uint32(front[end:]) || proto.Unmarshal(front[fixed:end], r.Header) != nil {
		return nil, damaged("its header has been altered")
	}
	r.consume(front)
	return r, nil
}

// cutOff returns the error for a read that failed with err after size bytes.
func cutOff(size int64, err error) error {
	if err == io.EOF { //nolint:errorlint // A wrapped EOF is a broken connection, not an end.
		return damaged("it is cut off at byte %d", size)
	}
	return err
}

// consume adds p, the next bytes in the buffer, to the digest and discards them.
func (r *Reader) consume(p []byte) {
	r.digest.Write(p)
	r.size += int64(len(p))
	_, _ = r.from.Discard(len(p)) // It cannot fail, since p is already buffered.
}

// Read reads the snapshot's bytes. It always holds back the last trailerSize bytes that it has
// seen, since only the end of the source shows which bytes are the trailer.
func (r *Reader) Read(p []byte) (int, error) {
	if r.err != nil {
		return 0, r.err
	}
	ahead, err := r.from.Peek(max(r.from.Buffered(), trailerSize+1))
	if err != nil {
		r.err = r.finish(ahead, err)
		return 0, r.err
	}
	n := copy(p, ahead[:len(ahead)-trailerSize])
	r.consume(p[:n])
	return n, nil
}

func (r *Reader) finish(trailer []byte, err error) error {
	r.size += int64(len(trailer))
	switch {
	case err != io.EOF: //nolint:errorlint // As in cutOff.
		return err
	case len(trailer) < trailerSize || !bytes.HasPrefix(trailer, []byte(endMark)):
		return damaged("it is cut off at byte %d, or its end has been altered", r.size)
	case !bytes.Equal(trailer, r.digest.Sum([]byte(endMark))):
		return damaged("it has been altered, and fails its checksum")
	}
	return io.EOF
}

// Size returns how many bytes of the backup have been read.
func (r *Reader) Size() int64 { return r.size }

// Blame returns the Reader's own error if it has failed, and otherwise err. Pass it the error
// of whatever consumed the Reader, which may be only a symptom of a damaged backup.
func (r *Reader) Blame(err error) error {
	if r.err != nil && r.err != io.EOF { //nolint:errorlint // As in cutOff.
		return r.err
	}
	return err
}
