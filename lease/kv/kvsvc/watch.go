package kvsvc

import (
	"context"

	"github.com/quorate/quorate/internal/history"
	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/quota"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

var changeLog = &history.Log{Space: changeSpace, Unit: "revision", Bounds: bounds, NewDecoder: newReplayer, Drop: dropChange}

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
	if err := rsm.Decode(request, "kv watch", &r); err != nil {
		return nil, err
	}
	if err := kvproto.ValidatePrefix(r.GetPrefix()); err != nil {
		return nil, err
	}
	if r.GetQueued() && r.After != nil {
		r.After = new(s.queues.unchangedThrough(r.GetPrefix(), r.GetAfter()))
	}
	return s.recent.Open(changeLog, &r, 0, read)
}

// Mux is one reader's watches of ranges of keys.
type Mux struct {
	*history.Mux
	read rsm.ReadState
}

// OpenMux returns a mux that has no watch. It authorizes nothing. The caller must close it.
func (s *Service) OpenMux(read rsm.ReadState) Mux { return Mux{s.recent.NewMux(changeLog, read), read} }

// Head returns the head as this replica has applied it. Its floor is the earliest revision that a watch can
// start after, even if there is no history.
func (m Mux) Head() (head *wire.KVHead, err error) {
	err = m.read(func(view *rsm.View) error {
		head = readHead(view)
		head.Floor = floor(head)
		return nil
	})
	return head, err
}

func (s *Service) publish(changes []change) {
	s.recent.Publish(len(changes), func(i int) history.Change {
		c := &changes[i]
		return history.Change{Revision: c.revision, Order: c.order, Key: c.key, Record: c.record, Previous: c.previous, EndedLease: uint64(c.endedLease)}
	})
}

func bounds(view *rsm.View) (oldest, latest uint64) {
	head := readHead(view)
	return floor(head), head.GetRevision()
}
