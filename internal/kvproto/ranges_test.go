package kvproto

import (
	"bytes"
	"testing"

	"pgregory.net/rapid"

	"github.com/quorate/quorate/internal/wire"
)

// Permission to read this prefix stands for permission to read the range.
func TestCommonPrefixCoversTheRangeAndIsExactForAPrefix(t *testing.T) {
	keys := rapid.SliceOfN(rapid.SampledFrom([]byte{0, 'a', 'b', 0xff}), 0, 3)
	rapid.Check(t, func(t *rapid.T) {
		r := &wire.KVRange{Start: keys.Draw(t, "start")}
		if got := CommonPrefix(Prefixed(r.GetStart())); !bytes.Equal(got, r.GetStart()) {
			t.Fatalf("the prefix %q has the common prefix %q", r.GetStart(), got)
		}
		if rapid.Bool().Draw(t, "bounded") {
			r.End = append([]byte{}, keys.Draw(t, "end")...)
		}
		for range 30 {
			if key := keys.Draw(t, "key"); Contains(r, key) && !bytes.HasPrefix(key, CommonPrefix(r)) {
				t.Fatalf("%q is in %v, and not under %q", key, r, CommonPrefix(r))
			}
		}
	})
}
