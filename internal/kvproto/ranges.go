package kvproto

import (
	"bytes"
	"slices"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// Prefixed returns the range of the keys that start with prefix.
func Prefixed(prefix []byte) *wire.KVRange {
	return &wire.KVRange{Start: prefix, End: rsm.PrefixEnd(prefix)}
}

func successor(key []byte) []byte { return slices.Concat(key, []byte{0}) }

// IsSingle reports whether r has only its start.
func IsSingle(r *wire.KVRange) bool {
	start, end := r.GetStart(), r.GetEnd()
	return len(end) == len(start)+1 && end[len(start)] == 0 && bytes.HasPrefix(end, start)
}

// Contains reports whether key is in r.
func Contains(r *wire.KVRange, key []byte) bool {
	return bytes.Compare(r.GetStart(), key) <= 0 && (r.End == nil || bytes.Compare(key, r.GetEnd()) < 0)
}

// Rest returns what is left of r once it has been read up to and including last, which is in it.
func Rest(r *wire.KVRange, last []byte, reverse bool) *wire.KVRange {
	if reverse {
		return &wire.KVRange{Start: r.GetStart(), End: last}
	}
	return &wire.KVRange{Start: successor(last), End: r.GetEnd()}
}

// CommonPrefix returns the longest prefix of r's start that every key in r starts with.
func CommonPrefix(r *wire.KVRange) []byte {
	start, end := r.GetStart(), r.GetEnd()
	n := 0
	for n < len(start) && n < len(end) && start[n] == end[n] {
		n++
	}
	// The prefix is longer than what the two share if the end is the very end of that longer prefix.
	for ; n < len(start); n++ {
		if past := rsm.PrefixEnd(start[:n+1]); past != nil && (r.End == nil || bytes.Compare(past, end) < 0) {
			break
		}
	}
	return start[:n]
}
