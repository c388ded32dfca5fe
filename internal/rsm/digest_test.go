package rsm_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/rsm/rsmtest"
)

// digestOf runs a script of "key=value", "-key", "return result" and "reject code wording".
func digestOf(script string) uint64 {
	tx := rsm.Begin(&rsmtest.State{})
	tx.Tx(rsm.Core).Set([]byte("earlier"), []byte(script))
	result, err := tx.Run(rsm.Machine, rsm.Stamp{Position: 1}, func(tx *rsm.Tx) (result []byte, err error) {
		for step := range strings.SplitSeq(script, "; ") {
			words := strings.Fields(step)
			switch key, value, set := strings.Cut(step, "="); {
			case set:
				tx.Set([]byte(key), []byte(value))
			case words[0] == "return":
				result = []byte(words[1])
			case words[0] == "reject":
				err = rsm.Reject(&rsm.Rejection{Code: words[1], Message: words[2]})
			default:
				tx.Delete([]byte(step[1:]))
			}
		}
		return result, err
	})
	return tx.Digest(1, result, err)
}

func TestDigestIsEqualExactlyWhenTheEffectsAre(t *testing.T) {
	var many strings.Builder
	for i := range 40 {
		fmt.Fprintf(&many, "a=%d; b=%d; ", i, i)
	}
	classes := [][]string{
		{"a=1; b=2", "b=2; a=1", "a=0; -b; b=2; a=1", many.String() + "a=1; b=2"},
		{"a=2; b=1"},
		{"a=1; b=", "b=; a=1"},
		{"a=1; -b", "b=2; a=1; -b"},
		{"a=1"},
		{"a1="},
		{"a=1; return x"},
		{"a=1; return y"},
		{"reject full sorry", "a=1; reject full apologies"},
		{"reject gone sorry"},
	}
	seen := map[uint64]int{}
	for class, scripts := range classes {
		for _, script := range scripts {
			digest := digestOf(script)
			if other, found := seen[digest]; found && other != class || digest != digestOf(scripts[0]) {
				t.Errorf("%q has the digest of %q, and should have that of %q", script, classes[other][0], scripts[0])
			}
			seen[digest] = class
		}
	}
}

func BenchmarkDigestOfAPut(b *testing.B) {
	tx := rsm.Begin(&rsmtest.State{})
	result, _ := tx.Run(rsm.KV, rsm.Stamp{}, func(tx *rsm.Tx) ([]byte, error) {
		tx.Set([]byte("k/bench/"+strconv.Itoa(1e7)), make([]byte, 140))
		tx.Set([]byte("r"), make([]byte, 5))
		return make([]byte, 5), nil
	})
	b.ReportAllocs()
	for digest := uint64(0); b.Loop(); {
		digest = tx.Digest(digest, result, nil)
	}
}
