package storage

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"math/bits"

	"github.com/quorate/quorate/internal/logaudit"
)

// This file looks for intact records after a bad one, in pebble's write-ahead logs (WALs) and
// manifests. Pebble's own reader skips the rest of the bad record's block, so it treats any
// damage in a file's last block as a torn write.
//
// Both kinds of file are made of 32 KiB blocks of chunks, as package record describes:
//
//	manifest chunk = checksum:4 length:2 type:1 payload
//	WAL chunk      = checksum:4 length:2 type:1 fileNumber:4 syncedOffset:8 payload
//
// A record is one chunk, or is split into one chunk for each block that it touches.
const (
	chunkBlockSize = 32 << 10

	chunkLengthAt, chunkTypeAt, chunkFileAt, chunkSyncedAt = 4, 6, 7, 11
	manifestHeaderSize, walHeaderSize                      = 7, 19

	// Chunk types. A full or first chunk begins a record. A WAL's types run from walFullChunk
	// to walLastChunk.
	manifestFullChunk, manifestFirstChunk     = 1, 2
	walFullChunk, walFirstChunk, walLastChunk = 9, 10, 12
	// A closed WAL ends in a trailer: a short header with this type and the next file number.
	walTrailerChunk = 5
)

// intactChunk reports whether a chunk with a valid checksum begins at offset.
func intactChunk(file []byte, offset, headerSize int) bool {
	if offset+headerSize > len(file) {
		return false
	}
	size := headerSize + int(binary.LittleEndian.Uint16(file[offset+chunkLengthAt:]))
	if offset+size > len(file) || offset%chunkBlockSize+size > chunkBlockSize {
		return false
	}
	const checksumMask = 0xa282ead8
	sum := crc32.Checksum(file[offset+chunkTypeAt:offset+size], castagnoli)
	return bits.RotateLeft32(sum, 17)+checksumMask == binary.LittleEndian.Uint32(file[offset:])
}

// manifestRecordAfter reports whether an intact record begins beyond offset end.
func manifestRecordAfter(file []byte, end int) bool {
	for offset := skipPadding(end, manifestHeaderSize) + 1; offset+manifestHeaderSize <= len(file); offset++ {
		kind := file[offset+chunkTypeAt]
		if (kind == manifestFullChunk || kind == manifestFirstChunk) && intactChunk(file, offset, manifestHeaderSize) {
			return true
		}
	}
	return false
}

// walRemnants returns the intact chunks that a WAL file holds beyond offset end, where pebble
// stopped reading. It includes the trailer that marks a closed WAL, if there is one.
func walRemnants(file []byte, end int, fileNumber uint32) (found []logaudit.Remnant) {
	end = skipPadding(end, walHeaderSize)
	// afterWrite reports whether something other than truncations of the Raft log lies between end
	// and a record at offset. Every truncation is a record of truncationSize bytes. So after
	// truncations alone, the record would begin at one of the offsets that next steps through.
	next := end
	afterWrite := func(offset int) bool {
		for next < offset {
			next = afterRecord(next, truncationSize)
		}
		return next != offset
	}
	// The file may have been reused, so only chunks with its present number count.
	number := binary.LittleEndian.AppendUint32(nil, fileNumber)
	written := len(trimZeros(file))
	for offset := end; offset+chunkFileAt < written; offset++ {
		skip := bytes.Index(file[offset+chunkFileAt:min(written+len(number), len(file))], number)
		if skip < 0 {
			break
		}
		offset += skip
		kind := file[offset+chunkTypeAt]
		if kind < walFullChunk || kind > walLastChunk || !intactChunk(file, offset, walHeaderSize) {
			continue
		}
		synced := int64(binary.LittleEndian.Uint64(file[offset+chunkSyncedAt:]))
		found = append(found, logaudit.Remnant{SyncedOffset: synced, AfterWrite: kind <= walFirstChunk && afterWrite(offset)})
	}
	// The trailer has no checksum, so it counts only if nothing but zeros follows it.
	trailer := walTrailer(fileNumber)
	if offset := written - len(trimZeros(trailer[:])); offset > end && bytes.HasPrefix(file[offset:], trailer[:]) {
		found = append(found, logaudit.Remnant{AfterWrite: afterWrite(offset)})
	}
	return found
}

// walTrailer returns the bytes that pebble appends when it closes a WAL.
func walTrailer(fileNumber uint32) [chunkSyncedAt]byte {
	trailer := [chunkSyncedAt]byte{chunkTypeAt: walTrailerChunk}
	binary.LittleEndian.PutUint32(trailer[chunkFileAt:], fileNumber+1)
	return trailer
}

// trimZeros removes trailing zeros, of which a preallocated WAL has megabytes.
func trimZeros(b []byte) []byte {
	var page [4096]byte
	for bytes.HasSuffix(b, page[:]) {
		b = b[:len(b)-len(page)]
	}
	return bytes.TrimRight(b, "\x00")
}

// afterRecord returns where the next WAL record begins, after one with size bytes of
// payload at offset.
func afterRecord(offset, size int) int {
	for size > 0 {
		n := min(size, chunkBlockSize-offset%chunkBlockSize-walHeaderSize)
		offset, size = skipPadding(offset+walHeaderSize+n, walHeaderSize), size-n
	}
	return offset
}

// skipPadding moves offset to the next block if no chunk header fits in the rest of its block.
func skipPadding(offset, headerSize int) int {
	if left := chunkBlockSize - offset%chunkBlockSize; left < headerSize {
		return offset + left
	}
	return offset
}
