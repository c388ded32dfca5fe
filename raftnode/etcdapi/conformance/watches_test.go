package conformance

import (
	"cmp"
	"maps"
	"slices"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/servetest"
)

// watches are a pair's watches, which share one stream to each server.
type watches struct {
	etcd, ours *watchStream
	open       map[int64]*pb.WatchCreateRequest
}

// watchStream is one server's half of the watches. Servers may batch events as they like, so it keeps the events
// apart from the responses that brought them.
type watchStream struct {
	pb.Watch_WatchClient
	// responses is closed when the stream fails, and err then says why.
	responses chan *pb.WatchResponse
	err       error

	// events has each watch's events that have not been compared yet, and controls the other responses but for
	// those that tell the progress.
	events   map[int64][]*mvccpb.Event
	controls []*pb.WatchResponse
	progress int64
	// complete has each watch's last revision of which all events must have come.
	complete map[int64]int64
}

// fragmentBytes is the size from which etcd splits a response, if the watch allows it.
const fragmentBytes = 2 << 20

func openWatchStream(t *testing.T, conn *grpc.ClientConn) *watchStream {
	stream, err := pb.NewWatchClient(conn).Watch(t.Context())
	check(t, err)
	s := &watchStream{
		Watch_WatchClient: stream, responses: make(chan *pb.WatchResponse, 1<<14),
		events: map[int64][]*mvccpb.Event{}, complete: map[int64]int64{},
	}
	go func() {
		defer close(s.responses)
		for {
			var response *pb.WatchResponse
			if response, s.err = stream.Recv(); s.err != nil {
				return
			}
			s.responses <- response
		}
	}()
	t.Cleanup(func() {
		for range s.responses { // This waits for the goroutine.
		}
	})
	return s
}

// await takes a stream's responses until done. While none comes, it calls idle now and then.
func (p *pair) await(s *watchStream, done func() bool, idle func()) {
	p.t.Helper()
	for timeout := time.After(servetest.Patience); !done(); {
		select {
		case response, ok := <-s.responses:
			if !ok {
				p.fail("a watch stream (ours: %v) has ended: %v", s == p.watches.ours, s.err)
			}
			p.take(s, response)
		case <-time.After(20 * time.Millisecond):
			idle()
		case <-timeout:
			p.fail("a watch stream (ours: %v) is silent, after %v", s == p.watches.ours, s.controls)
		}
	}
}

// take files a response, and checks what must hold however the events are batched.
func (p *pair) take(s *watchStream, r *pb.WatchResponse) {
	p.t.Helper()
	if s == p.watches.ours {
		p.toEtcds(r)
		p.note("a fragment of ours", r.GetFragment())
	}
	id, events := r.GetWatchId(), r.GetEvents()
	switch {
	case r.GetCreated() || r.GetCanceled():
		delete(s.complete, id)
		s.controls = append(s.controls, r)
	case len(events) == 0 && id == -1:
		s.progress = r.GetHeader().GetRevision()
	case len(events) > 0:
		first, last, watch := events[0].GetKv().GetModRevision(), events[len(events)-1].GetKv().GetModRevision(), p.watches.open[id]
		switch {
		case watch == nil:
			p.fail("events for a watch that is not open: %s", show(r))
		case first <= s.complete[id]:
			p.fail("revision %d is split, or out of order: %s", first, show(r))
		case r.GetHeader().GetRevision() < last:
			p.fail("the header is older than the events: %s", show(r))
		case r.GetFragment() && !watch.GetFragment():
			p.fail("a fragment that was not asked for: %s", show(r))
		case watch.GetFragment() && len(events) > 1 && proto.Size(r) > fragmentBytes:
			p.fail("a response that should have been split: %s", show(r))
		}
		if s == p.watches.etcd && watch.GetPrevKv() && s.complete[id] == 0 {
			p.addPreviousValues(events)
		}
		if !r.GetFragment() {
			s.complete[id] = last
		}
		s.events[id] = append(s.events[id], events...)
	}
}

// control sends a request on both streams. It waits for n responses that create or cancel a watch, compares them,
// and returns the first. A server that sends too many fails at the next request.
func (p *pair) control(request *pb.WatchRequest, n int) (first *pb.WatchResponse) {
	p.t.Helper()
	etcd, ours := p.watches.etcd, p.watches.ours
	if request != nil {
		translated, between := p.translate(pb.Watch_Watch_FullMethodName, request)
		check(p.t, etcd.SendMsg(request))
		check(p.t, ours.SendMsg(translated))
		p.note("requests", true)
		p.note("Watch between our revisions", between)
	}
	for _, s := range []*watchStream{etcd, ours} {
		p.await(s, func() bool { return len(s.controls) >= n }, func() {})
	}
	for range n {
		want, got := etcd.controls[0], ours.controls[0]
		blur(want)
		blur(got)
		if !proto.Equal(want, got) {
			p.fail("etcd: %s\nours: %s", show(want), show(got))
		}
		etcd.controls, ours.controls, first = etcd.controls[1:], ours.controls[1:], cmp.Or(first, want)
	}
	return first
}

func (p *pair) watch(r *pb.WatchCreateRequest) {
	p.t.Helper()
	created := p.control(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: r}}, 1)
	if created.GetCanceled() {
		p.note("Watch: "+created.GetCancelReason(), true)
		return
	}
	p.note("Watch", true)
	p.watches.open[created.GetWatchId()] = r
	if start := r.GetStartRevision(); 0 < start && start < p.compacted {
		p.note("Watch: compacted", p.control(nil, 1).GetCompactRevision() > 0)
		p.cancel(created.GetWatchId())
	}
}

// cancel cancels a watch, which need not exist. Events that are under way may be lost.
func (p *pair) cancel(id int64) {
	p.t.Helper()
	n := 0
	if p.watches.open[id] != nil {
		n = 1
	}
	p.control(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CancelRequest{CancelRequest: &pb.WatchCancelRequest{WatchId: id}}}, n)
	p.note("a watch cancelled", n == 1)
	delete(p.watches.open, id)
}

func (p *pair) openWatches() []int64 { return slices.Sorted(maps.Keys(p.watches.open)) }

// compareEvents waits until each server reports that its watches have had every event, and compares those.
func (p *pair) compareEvents() {
	p.t.Helper()
	// With a new revision, no earlier report of progress can be taken for the one that is awaited.
	p.put(&pb.PutRequest{Key: []byte(pick(&p.generator, keys...)), Value: p.value()})
	ids := p.openWatches()
	for _, id := range ids {
		if p.watches.open[id].GetStartRevision() > p.latest() { // It would hold back the report.
			p.cancel(id)
			p.note("a watch of the future", true)
		}
	}
	for _, s := range []*watchStream{p.watches.etcd, p.watches.ours} {
		// A server may ignore the request while a watch is behind.
		ask := func() {
			check(p.t, s.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_ProgressRequest{ProgressRequest: new(pb.WatchProgressRequest)}}))
		}
		if len(p.watches.open) > 0 {
			ask()
			p.await(s, func() bool { return s.progress == p.latest() }, ask)
		}
	}
	for _, id := range ids {
		want, got := &pb.WatchResponse{Events: p.watches.etcd.events[id]}, &pb.WatchResponse{Events: p.watches.ours.events[id]}
		for i := range max(len(want.GetEvents()), len(got.GetEvents())) {
			if i >= len(want.GetEvents()) || i >= len(got.GetEvents()) || !proto.Equal(want.GetEvents()[i], got.GetEvents()[i]) {
				want.Events, got.Events = want.GetEvents()[i:min(i+4, len(want.GetEvents()))], got.GetEvents()[i:min(i+4, len(got.GetEvents()))]
				p.fail("the watch %s differs from its event %d on:\netcd: %s\nours: %s", show(p.watches.open[id]), i, show(want), show(got))
			}
			event := want.GetEvents()[i]
			p.note("events", true)
			p.note("an event with the previous value", event.GetPrevKv() != nil)
			p.note("an event at the compacted revision", event.GetKv().GetModRevision() == p.compacted)
			p.note("an event that passed a filter", len(p.watches.open[id].GetFilters()) > 0)
		}
	}
	clear(p.watches.etcd.events)
	clear(p.watches.ours.events)
}
