package outside

import (
	"bytes"
	"testing"

	"github.com/quorate/quorate/internal/rsm"
)

func FuzzARecordIsRefusedOrEncodesBackToItself(f *testing.F) {
	f.Add(Command{Stamp: rsm.Stamp{Index: 3, Time: 4, Proposer: "a", Client: "app"}, Version: 2, Data: []byte("data")}.encode())
	f.Add(header{form: InDatabase, generation: 1, position: 9, durable: 7}.encode())
	f.Add(appendNumbers(nil, 1, 1, 1, 1<<63, 1<<63))
	f.Fuzz(func(t *testing.T, value []byte) {
		if c, err := decodeCommand(key(journalPrefix, 5), value); err == nil && (c.Position != 5 || !bytes.Equal(c.encode(), value)) {
			t.Errorf("%x decodes to the command %+v", value, c)
		}
		if h, err := decodeHeader(value); err == nil && !bytes.Equal(h.encode(), value) {
			t.Errorf("%x decodes to the header %+v", value, h)
		}
	})
}
