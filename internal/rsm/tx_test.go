package rsm_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/rsm/rsmtest"
)

func listing(view *rsm.View, prefix string, limit int) []string {
	var pairs []string
	for key, value := range view.Prefix([]byte(prefix)) {
		if pairs = append(pairs, string(key)+"="+string(value)); len(pairs) == limit {
			break
		}
	}
	return pairs
}

func modelListing(model map[string]string, prefix string, limit int) []string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(model)) {
		if len(key) >= len(prefix) && key[:len(prefix)] == prefix && (limit == 0 || len(pairs) < limit) {
			pairs = append(pairs, key+"="+model[key])
		}
	}
	return pairs
}

func TestTransactionsBehaveAsAMapFromWhichRejectedCommandsVanish(t *testing.T) {
	keys := rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]byte{0, 'a', 'b', 'c', 0xff}), 0, 4), func(b []byte) string { return string(b) })
	rapid.Check(t, func(t *rapid.T) {
		state, model := &rsmtest.State{}, map[string]string{}
		transaction := rsm.Begin(state)
		for range 3 {
			transaction.Reset()
			var hooks, wantHooks []int
			for command := range rapid.IntRange(1, 8).Draw(t, "commands") {
				draft, undone, reject := maps.Clone(model), false, rapid.Bool().Draw(t, "reject")
				_, err := transaction.Run(rsm.Leases, rsm.Stamp{}, func(tx *rsm.Tx) ([]byte, error) {
					tx.AfterCommit(func() { hooks = append(hooks, command) })
					tx.OnUndo(func() { undone = true })
					for i := range rapid.IntRange(0, 60).Draw(t, "steps") {
						key := keys.Draw(t, "key")
						switch value := fmt.Sprint(command, i); rapid.IntRange(0, 6).Draw(t, "step") {
						case 6:
							tx.DeletePrefix([]byte(key))
							maps.DeleteFunc(draft, func(k, _ string) bool { return strings.HasPrefix(k, key) })
						case 0:
							tx.Delete([]byte(key))
							delete(draft, key)
						case 1:
							limit := rapid.IntRange(0, 3).Draw(t, "limit")
							if got, want := listing(&tx.View, key, limit), modelListing(draft, key, limit); !slices.Equal(got, want) {
								t.Fatalf("under %q: got %q, want %q", key, got, want)
							}
							var back []string
							for k, v := range tx.Backward([]byte(key), rsm.PrefixEnd([]byte(key))) {
								back = slices.Insert(back, 0, string(k)+"="+string(v))
							}
							if want := modelListing(draft, key, 0); !slices.Equal(back, want) {
								t.Fatalf("backward under %q: got %q, want %q", key, back, want)
							}
						case 2:
							if got, found := tx.Get([]byte(key)); string(got) != draft[key] || found != (draft[key] != "") {
								t.Fatalf("%q is %q, want %q", key, got, draft[key])
							}
						default:
							tx.Set([]byte(key), []byte(value))
							tx.As(rsm.KV).Set([]byte(key), []byte("a neighbour's"))
							draft[key] = value
						}
					}
					if reject {
						return nil, rsm.Reject(errors.New("no"))
					}
					return nil, nil
				})
				if rsm.IsRejection(err) != reject || undone != reject {
					t.Fatalf("got %v, undone %t", err, undone)
				}
				if !reject {
					model, wantHooks = draft, append(wantHooks, command)
				}
			}
			if err := transaction.Flush(state); err != nil {
				t.Fatal(err)
			}
			transaction.Committed()
			if got, want := listing(rsm.NewView(state, rsm.Leases, 0), "", 0), modelListing(model, "", 0); !slices.Equal(got, want) {
				t.Fatalf("the state is %q, want %q", got, want)
			}
			if !slices.Equal(hooks, wantHooks) {
				t.Fatalf("hooks %v ran, want %v", hooks, wantHooks)
			}
		}
	})
}

type faulty struct{ rsmtest.State }

var errDisk = errors.New("the disk failed")

func (*faulty) Get([]byte) ([]byte, bool, error) { return nil, false, errDisk }

// Without this, a service that finds nothing because the disk failed would reject a command that
// the other replicas accept.
func TestStorageFaultIsNeverTakenForARejection(t *testing.T) {
	transaction := rsm.Begin(&faulty{})
	_, err := transaction.Run(rsm.KV, rsm.Stamp{}, func(tx *rsm.Tx) ([]byte, error) {
		tx.Get(nil)
		return nil, rsm.Reject(errors.New("not found"))
	})
	if !errors.Is(err, errDisk) || rsm.IsRejection(err) || !errors.Is(transaction.Flush(&rsmtest.State{}), errDisk) {
		t.Fatalf("got %v", err)
	}
}
