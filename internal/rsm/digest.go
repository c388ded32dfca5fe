package rsm

import (
	"encoding/binary"
	"iter"
	"slices"

	"github.com/cespare/xxhash/v2"
)

// maxSearched is the most writes of one command for which Writes finds repeated keys by a
// linear search. Above it, Writes uses a map.
const maxSearched = 16

// Writes yields the final write to each key by the command most recently passed to Run,
// newest first. A rejected command has none. A deleted range counts as a key of its own.
func (t *Transaction) Writes() iter.Seq[Write] {
	return func(yield func(Write) bool) {
		writes := t.overlay.writes[t.overlay.kept:]
		var seen map[uint64]int // The index of the earliest write so far whose key has each hash.
		if len(writes) > maxSearched {
			seen = make(map[uint64]int, len(writes))
		}
		for i, w := range slices.Backward(writes) {
			later := writes[i+1:]
			if seen != nil {
				hash := xxhash.Sum64(w.Key)
				if at, ok := seen[hash]; ok {
					later = writes[at:]
				} else {
					later = nil
				}
				seen[hash] = i
			}
			overwritten := slices.ContainsFunc(later, func(l Write) bool { return string(l.End) == string(w.End) && string(l.Key) == string(w.Key) })
			if !overwritten && !yield(w) {
				return
			}
		}
	}
}

// Digest adds the command most recently passed to Run to a running digest, given what Run
// returned. It covers what replicas must agree on: the command's position, the final value
// of each key that it wrote, its result and the codes of its rejection. It does not cover
// the order of the writes or the rejection's message.
//
// The digest is stored, and compared between builds, so changing how it is computed
// requires a new protocol version.
func (t *Transaction) Digest(previous uint64, result []byte, rejection error) uint64 {
	var writes uint64
	for w := range t.Writes() {
		switch {
		case w.End != nil:
			writes += hashOf(xxhash.Sum64(w.Key), xxhash.Sum64(w.End), 0)
		case w.Deleted:
			writes += hashOf(xxhash.Sum64(w.Key))
		default:
			writes += hashOf(xxhash.Sum64(w.Key), xxhash.Sum64(w.Value))
		}
	}
	return hashOf(previous, t.stamp.Position, writes, xxhash.Sum64(result), hashOfCodes(rejection))
}

func hashOf(numbers ...uint64) uint64 {
	encoded := make([]byte, 0, 64)
	for _, n := range numbers {
		encoded = binary.LittleEndian.AppendUint64(encoded, n)
	}
	return xxhash.Sum64(encoded)
}

func hashOfCodes(err error) uint64 {
	if err == nil {
		return 0
	}
	encoded := EncodeError(err)
	hash := xxhash.Sum64(encoded.GetRejection().GetCode())
	for _, code := range slices.Compact(slices.Sorted(slices.Values(encoded.GetCodes()))) {
		hash = hashOf(hash, xxhash.Sum64String(code))
	}
	return hash
}
