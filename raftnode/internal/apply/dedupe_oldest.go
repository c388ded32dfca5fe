package apply

import (
	"bytes"
	"crypto/sha256"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// readAhead is how many of the oldest idempotency keys are read at once.
const readAhead = 256

// keyTable is what an applier keeps in memory about the stored idempotency keys.
type keyTable struct {
	// limit is how many keys are kept.
	limit uint64
	// records has the stored records of the key numbered first and of the next ones. A full table forgets a key for
	// each that it adds, and looking each up would cost more than its command. The records never change.
	first   uint64
	records [][]byte

	// These are reused from one command to the next.
	digest  [sha256.Size]byte
	outcome wire.Outcome
}

// record returns the stored time and key that have the given number, or nil. Numbers are asked for in order.
func (t *keyTable) record(own *rsm.Tx, n uint64) []byte {
	if n-t.first >= uint64(len(t.records)) {
		t.first, t.records = n, t.records[:0]
		for key, record := range own.Range(numberKey(n), numberKey(n+readAhead)) {
			if !bytes.Equal(key, numberKey(n+uint64(len(t.records)))) {
				break
			}
			t.records = append(t.records, bytes.Clone(record))
		}
	}
	if len(t.records) == 0 {
		return nil
	}
	return t.records[n-t.first]
}
