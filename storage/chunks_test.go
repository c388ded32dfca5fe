package storage

import (
	"bytes"
	"testing"

	"github.com/cockroachdb/pebble/v2/record"
)

func FuzzLogFiles(f *testing.F) {
	var manifest bytes.Buffer
	w := record.NewWriter(&manifest)
	for _, edit := range []string{"first", "second"} {
		check(f, second(w.WriteRecord([]byte(edit))))
	}
	check(f, w.Close())
	f.Add(manifest.Bytes(), uint16(0), uint32(1))
	f.Add(syncedMark{1, 2, 3, 4}.appendTo(nil), uint16(7), uint32(0))
	f.Add([]byte{1, 0, 0, 0, 0, 0, 0, walTrailerChunk, 8, 0, 0, 0}, uint16(0), uint32(7))
	f.Fuzz(func(t *testing.T, file []byte, end uint16, number uint32) {
		// The same bytes also straddle the end of a block.
		for _, start := range []int{0, chunkBlockSize - 30} {
			file, end := append(make([]byte, start), file...), start+int(end)
			found := len(walRemnants(file, end, number)) > 0 || manifestRecordAfter(file, end)
			if found && len(bytes.TrimRight(file, "\x00")) <= end {
				t.Errorf("a record was found in the zeros after byte %d", end)
			}
		}
		if mark, ok := decodeMark(file); ok && !bytes.Contains(file, mark.appendTo(nil)[:markSize]) {
			t.Errorf("%+v is not in the file", mark)
		}
		if b, err := describeBatch(file, 0); b.Write != 0 && err != nil {
			t.Errorf("write %d came with %v", b.Write, err)
		}
	})
}
