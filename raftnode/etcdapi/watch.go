package etcdapi

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quorate/quorate/internal/history"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease/kv/kvsvc"
)

const (
	// maxWatches bounds the watches of one connection. A watch counts once more for each watchKeyBytes in its
	// key and range end.
	maxWatches    = 100_000
	watchKeyBytes = 512

	// noWatch is the ID in a response that is about no watch, or about all.
	noWatch = -1
	// requestsPerStep is how many waiting requests a stream answers before it turns to its events.
	requestsPerStep = 64
)

// These are the reasons for refusing a watch. The first two are etcd's.
var (
	errEmptyRange     = errors.New("mvcc: watcher range is empty")
	errDuplicateWatch = errors.New("mvcc: duplicate watch ID provided on the WatchStream")
	errTooManyWatches = fmt.Errorf("quorate: a connection is limited to %d watches; cancel some, or watch a common prefix", maxWatches)
)

// watchService is etcd's Watch service. This file answers its requests, events.go sends the events, and
// progress.go the notifications of progress.
type watchService struct {
	pb.UnimplementedWatchServer
	*server
}

// watchStream is one call of Watch. One goroutine answers its requests and sends its events, so each response
// is in order with all the others. If the client stops reading, that goroutine blocks and nothing is queued.
//
// As in etcd, it asks nothing of the leader. A watch with no start revision starts at what this node has applied,
// which is before any write that has yet to begin.
type watchStream struct {
	*server
	client  *client
	stream  pb.Watch_WatchServer
	mux     kvsvc.Mux
	watches map[int64]*watch
	nextID  int64
	progress
}

// watch is one watch of a stream. As in etcd, one whose history is gone keeps its ID until it is cancelled.
type watch struct {
	// source is nil if the history was gone from the start.
	source *history.RangeWatch
	weight int64
	// compacted is the revision of the last compaction before the watch began.
	compacted                           uint64
	previous, fragment, noPut, noDelete bool
	// quiet says that it has had no event since the last round of notifications.
	quiet bool
}

func (s watchService) Watch(stream pb.Watch_WatchServer) error {
	ctx := stream.Context()
	w := &watchStream{
		server: s.server, client: clientOf(ctx), stream: stream, mux: s.front.OpenMux(ctx),
		watches: map[int64]*watch{}, progress: progress{notified: map[int64]*watch{}},
	}
	defer func() {
		for id := range w.watches {
			w.remove(id)
		}
		w.mux.Close()
	}()
	return w.run(ctx)
}

func (s *watchStream) run(ctx context.Context) error {
	requests, cause := requestsOf(s.stream)
	turn, ready := s.client.caller.EventsTurn(), make(chan struct{})
	close(ready)
	for woken := s.mux.Woken(); ; {
		var err error
		select {
		case request, open := <-requests:
			if open {
				err = s.answerWaiting(ctx, request, requests)
			} else if requests = nil; !errors.Is(cause(), io.EOF) { // The watches outlive the client's side of the stream.
				err = cause()
			}
		case <-s.nextRound:
			err = s.notifyQuiet()
		case <-woken:
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
		if err != nil {
			return err
		}
		more, err := s.mux.Step(ctx, turn, s)
		if err != nil {
			return errWatchBroken(err)
		}
		if woken = s.mux.Woken(); more {
			woken = ready
		}
		if err := s.answerProgress(); err != nil {
			return err
		}
	}
}

// errWatchBroken returns the error for a stream whose node cannot read its state. Its code makes clients resume
// their watches, on any node.
func errWatchBroken(cause error) error {
	return status.Error(codes.Unavailable, "quorate: the watch is interrupted: "+cause.Error())
}

// answerWaiting answers a request, and some of those that have arrived behind it.
func (s *watchStream) answerWaiting(ctx context.Context, request *pb.WatchRequest, rest <-chan *pb.WatchRequest) error {
	for n := 1; request != nil; n++ {
		if err := s.answer(ctx, request); err != nil || n == requestsPerStep {
			return err
		}
		select {
		case request = <-rest:
		default:
			request = nil
		}
	}
	return nil
}

// answer answers a request. As in etcd, one of an unknown kind is ignored, as is the cancelling of an unknown watch.
func (s *watchStream) answer(ctx context.Context, request *pb.WatchRequest) error {
	head, err := s.mux.Head()
	if err != nil {
		return errWatchBroken(err)
	}
	s.applied = head.GetRevision()
	switch r := request.GetRequestUnion().(type) {
	case *pb.WatchRequest_CreateRequest:
		return s.create(ctx, r.CreateRequest, head)
	case *pb.WatchRequest_CancelRequest:
		if id := r.CancelRequest.GetWatchId(); s.watches[id] != nil {
			s.remove(id)
			return s.send(s.applied, &pb.WatchResponse{WatchId: id, Canceled: true})
		}
	case *pb.WatchRequest_ProgressRequest:
		s.asked++
	}
	return nil
}

func (s *watchStream) create(ctx context.Context, r *pb.WatchCreateRequest, head *wire.KVHead) error {
	if len(r.GetKey()) == 0 {
		r.Key = []byte{0}
	}
	keys := keyRange(r.GetKey(), r.GetRangeEnd())
	w := &watch{
		weight: int64(1 + (len(keys.GetStart())+len(keys.GetEnd()))/watchKeyBytes), compacted: head.GetCompacted(),
		previous: r.GetPrevKv(), fragment: r.GetFragment(), quiet: true,
		noPut: slices.Contains(r.GetFilters(), pb.WatchCreateRequest_NOPUT), noDelete: slices.Contains(r.GetFilters(), pb.WatchCreateRequest_NODELETE),
	}
	if err := s.admit(ctx, r, keys, w.weight); err != nil {
		return s.send(head.GetRevision(), &pb.WatchResponse{WatchId: noWatch, Created: true, Canceled: true, CancelReason: err.Error()})
	}
	id := r.GetWatchId()
	if id == 0 {
		for s.watches[s.nextID] != nil {
			s.nextID++
		}
		id = s.nextID
		s.nextID++
	}
	s.watches[id] = w
	after := head.GetRevision()
	if start := r.GetStartRevision(); start > 0 {
		after = uint64(start - 1)
	}
	created := &pb.WatchResponse{WatchId: id, Created: true}
	if after < head.GetFloor() { // The recent changes in memory may reach further back, but a compaction holds for them too.
		return cmp.Or(s.send(head.GetRevision(), created), s.Gone(id, head.GetFloor()))
	}
	w.source = s.mux.Add(id, keys, after)
	if r.GetProgressNotify() {
		s.notify(id, w)
	}
	return s.send(head.GetRevision(), created)
}

// admit returns the reason to refuse a watch, or else counts it against the connection's limit.
func (s *watchStream) admit(ctx context.Context, r *pb.WatchCreateRequest, keys *wire.KVRange, weight int64) error {
	switch {
	case r.GetStartRevision() < 0:
		return rpctypes.ErrCompacted
	case s.client.caller.CheckAccess(ctx, kvsvc.ReadAccess(keys)) != nil:
		return rpctypes.ErrGRPCPermissionDenied
	case len(r.GetRangeEnd()) > 0 && keys.End != nil && bytes.Compare(r.GetKey(), r.GetRangeEnd()) >= 0:
		return errEmptyRange
	case r.GetWatchId() != 0 && s.watches[r.GetWatchId()] != nil:
		return errDuplicateWatch
	case s.client.watches.Add(weight) > maxWatches:
		s.client.watches.Add(-weight)
		return errTooManyWatches
	}
	return nil
}

func (s *watchStream) remove(id int64) {
	w := s.watches[id]
	if w.source != nil {
		s.mux.Remove(w.source)
	}
	s.client.watches.Add(-w.weight)
	delete(s.watches, id)
	delete(s.notified, id)
}

// send sends a response that is as of a revision.
func (s *watchStream) send(revision uint64, response *pb.WatchResponse) error {
	response.Header = s.header(revision)
	return s.client.caller.SendEvents(s.stream, response)
}
