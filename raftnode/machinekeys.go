package raftnode

import (
	"bytes"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/raftnode/internal/versions"
	"github.com/quorate/quorate/transport/auth"
)

// A page of the machine's keys ends once it has either of these. With one more key and value, it is
// still under [rsm.MaxAnswerBytes].
const (
	machinePageBytes = 1 << 20
	machinePageKeys  = 4096
)

// coreService is the service [rsm.Core]. Its commands raise the versions, and its query lists the
// keys of the user's machine. That cannot be a query of [rsm.Machine], all of which are the machine's own.
type coreService struct{ *versions.Gate }

// QueryAccess requires the permission to take a backup, which is the only other way to see these
// keys. A new action would pass every Authorize hook that lists what it refuses.
func (coreService) QueryAccess([]byte) rsm.Access { return rsm.Access{Action: auth.Backup} }

func (coreService) Query(view *rsm.View, query []byte) ([]byte, error) {
	var q wire.MachineKeysQuery
	if err := rsm.Decode(query, "query for the machine's keys", &q); err != nil {
		return nil, err
	}
	var page wire.MachineKeysPage
	from, size := max(string(q.GetFrom()), string(q.GetPrefix())), 0
	for key, value := range view.Of(rsm.Machine).Range([]byte(from), rsm.PrefixEnd(q.GetPrefix())) {
		if page.More = size >= machinePageBytes || len(page.GetKeys()) == machinePageKeys; page.GetMore() {
			break
		}
		size += len(key) + len(value)
		page.Keys = append(page.Keys, &wire.MachineKey{Key: bytes.Clone(key), Value: bytes.Clone(value)})
	}
	return rsm.Encode(&page), view.Err()
}
