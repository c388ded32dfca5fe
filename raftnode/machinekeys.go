package raftnode

import (
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/raftnode/internal/machine"
	"github.com/quorate/quorate/raftnode/internal/versions"
	"github.com/quorate/quorate/transport/auth"
)

// coreService is the service [rsm.Core]. Its commands raise the versions, and its query lists the
// keys of the user's machine. That cannot be a query of [rsm.Machine], all of which are the machine's own.
type coreService struct{ *versions.Gate }

// QueryAccess requires the permission to take a backup, which is the only other way to see these
// keys. A new action would pass every Authorize hook that lists what it refuses.
func (coreService) QueryAccess([]byte) rsm.Access { return rsm.Access{Action: auth.Backup} }

func (coreService) Query(view *rsm.View, query []byte) ([]byte, error) {
	page, err := machine.Page(view, query)
	if err != nil {
		return nil, err
	}
	return rsm.Encode(page), nil
}
