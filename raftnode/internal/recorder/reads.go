package recorder

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/history"
	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/machinewatch"
	"github.com/quorate/quorate/internal/quota"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/raftnode/internal/machine"
	"github.com/quorate/quorate/transport/auth"
)

// access returns the permission to see the keys under a prefix. Unless the machine has made them watchable,
// it is the one to take a backup, which shows them too. A new action would pass every Authorize hook that
// lists what it refuses.
func (s *Service) access(prefix []byte) rsm.Access {
	if slices.ContainsFunc(s.config.Watchable, func(open string) bool { return strings.HasPrefix(string(prefix), open) }) {
		return rsm.Access{Action: auth.Query, Key: string(prefix), NoBody: true}
	}
	return rsm.Access{Action: auth.Backup}
}

// QueryAccess implements [rsm.Service].
func (s *Service) QueryAccess(query []byte) rsm.Access {
	var q wire.MachineKeysQuery
	if proto.Unmarshal(query, &q) != nil {
		return rsm.Access{}
	}
	return s.access(q.GetPrefix())
}

// WatchAccess implements [rsm.Watcher].
func (s *Service) WatchAccess(request []byte) rsm.Access {
	var w wire.KVWatch
	if proto.Unmarshal(request, &w) != nil {
		return rsm.Access{}
	}
	return s.access(w.GetPrefix())
}

// Query answers with a page of the machine's keys, and the position from which to watch them.
func (s *Service) Query(view *rsm.View, query []byte) ([]byte, error) {
	page, err := machine.Page(view, query)
	if err = cmp.Or(s.config.Refusal, err); err != nil {
		return nil, err
	}
	head := readHead(view)
	if !head.GetHasHistory() { // The caller has begun it, so the cluster has been restored since.
		return nil, rsm.Errorf(kvproto.ErrHistoryGone, "the machine has no history: list the keys again")
	}
	page.Position = head.GetRevision()
	return rsm.Encode(page), nil
}

// Watch streams the changes under a prefix.
func (s *Service) Watch(ctx context.Context, request []byte, read rsm.ReadState, turn *quota.Turn, send func([]byte) error) error {
	feed, err := s.OpenFeed(request, read)
	if err != nil {
		return err
	}
	return feed.Run(ctx, turn, send)
}

// OpenFeed starts the watch that request asks for. The caller must close the result.
func (s *Service) OpenFeed(request []byte, read rsm.ReadState) (*history.Feed, error) {
	var r wire.KVWatch
	if err := rsm.Decode(request, "watch of the machine's keys", &r); err != nil {
		return nil, err
	}
	if err := cmp.Or(s.config.Refusal, kvproto.ValidatePrefix(r.GetPrefix())); err != nil {
		return nil, err
	}
	if !s.begun.Load() {
		return nil, machinewatch.ErrNotBegun
	}
	// A watch may start after the position of any command, and not only of one that changed a key.
	var applied uint64
	err := read(func(view *rsm.View) error {
		applied = view.Cursor().GetPosition()
		return nil
	})
	if err != nil {
		return nil, err
	}
	return s.recent.Open(changeLog, &r, applied, read)
}
