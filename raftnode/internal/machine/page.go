package machine

import (
	"bytes"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// A page of the machine's keys ends once it has either of these. With one more key and value, it is
// still under [rsm.MaxAnswerBytes].
const (
	pageBytes = 1 << 20
	pageKeys  = 4096
)

// Page answers a [wire.MachineKeysQuery], from any service's view.
func Page(view *rsm.View, query []byte) (*wire.MachineKeysPage, error) {
	var q wire.MachineKeysQuery
	if err := rsm.Decode(query, "query for the machine's keys", &q); err != nil {
		return nil, err
	}
	page := &wire.MachineKeysPage{}
	from, size := max(string(q.GetFrom()), string(q.GetPrefix())), 0
	for key, value := range view.Of(rsm.Machine).Range([]byte(from), rsm.PrefixEnd(q.GetPrefix())) {
		if page.More = size >= pageBytes || len(page.GetKeys()) == pageKeys; page.GetMore() {
			break
		}
		size += len(key) + len(value)
		page.Keys = append(page.Keys, &wire.MachineKey{Key: bytes.Clone(key), Value: bytes.Clone(value)})
	}
	return page, view.Err()
}
