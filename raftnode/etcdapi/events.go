package etcdapi

import (
	"fmt"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/history"
	"github.com/quorate/quorate/internal/wire"
)

// These are upper bounds on what a response has besides its events, and on what frames each event.
const (
	responseFraming = 128
	eventFraming    = 6
)

// Changes implements [history.Receiver]. It cancels a watch that meets a key which its caller may not read.
func (s *watchStream) Changes(id int64, changes []*history.Change) error {
	w, events := s.watches[id], make([]*mvccpb.Event, 0, len(changes))
	for _, c := range changes {
		if deleted := c.Record == nil; deleted && w.noDelete || !deleted && w.noPut {
			continue
		}
		if s.client.caller.CheckEvent(s.stream.Context(), c.Key) != nil {
			s.remove(id)
			return s.send(s.front.Revision(), &pb.WatchResponse{WatchId: id, Canceled: true, CancelReason: rpctypes.ErrGRPCPermissionDenied.Error()})
		}
		event, err := eventOf(c, w.previous && c.Revision > w.compacted)
		if err != nil {
			return err
		}
		events = append(events, event)
	}
	if len(events) == 0 {
		return nil
	}
	w.quiet = false
	revision := uint64(events[len(events)-1].GetKv().GetModRevision())
	for len(events) > 0 {
		n := len(events)
		if w.fragment {
			n = firstFragment(events)
		}
		if err := s.send(revision, &pb.WatchResponse{WatchId: id, Events: events[:n], Fragment: n < len(events)}); err != nil {
			return err
		}
		events = events[n:]
	}
	return nil
}

// Gone implements [history.Receiver]. The revision that it names is the first that a watch can start at. The
// header has none, as in etcd.
func (s *watchStream) Gone(id int64, floor uint64) error {
	delete(s.notified, id)
	return s.send(0, &pb.WatchResponse{WatchId: id, Canceled: true, CompactRevision: int64(floor + 1)})
}

// firstFragment returns how many events go in a response that may be a fragment. It is at least one.
func firstFragment(events []*mvccpb.Event) int {
	size := responseFraming
	for i, event := range events {
		if size += eventFraming + proto.Size(event); size >= maxMessageBytes && i > 0 {
			return i
		}
	}
	return len(events)
}

func eventOf(c *history.Change, withPrevious bool) (event *mvccpb.Event, err error) {
	event = &mvccpb.Event{}
	if c.Record == nil {
		event.Type, event.Kv = mvccpb.Event_DELETE, &mvccpb.KeyValue{Key: c.Key, ModRevision: int64(c.Revision)}
	} else {
		event.Kv, err = storedKeyValue(c.Key, c.Record)
	}
	if err == nil && withPrevious && len(c.Previous) > 0 {
		event.PrevKv, err = storedKeyValue(c.Key, c.Previous)
	}
	return event, err
}

func storedKeyValue(key, stored []byte) (*mvccpb.KeyValue, error) {
	var record wire.KVRecord
	if err := proto.Unmarshal(stored, &record); err != nil {
		return nil, fmt.Errorf("decode a key's record: %w", err)
	}
	return keyValue(key, &record), nil
}
