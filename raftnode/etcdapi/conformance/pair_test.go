package conformance

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"path"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/servetest"
)

// pair is an etcd and a quorate node that have been sent the same requests.
type pair struct {
	generator
	t               *testing.T
	etcd, ours      *grpc.ClientConn
	watches         watches
	compactedToZero bool
	// story has a line for each request so far.
	story []string
	// reached counts the requests by their outcome, and the rare cases.
	reached map[string]int
}

func newPair(t *testing.T, seed uint64) *pair {
	p := &pair{t: t, ours: dial(t, servetest.Found(t, quorate, "a").Endpoints("a")[0]), etcd: dial(t, startEtcd(t)), reached: map[string]int{}}
	empty, err := pb.NewKVClient(p.ours).Range(t.Context(), &pb.RangeRequest{Key: []byte("a")})
	check(t, err)
	p.generator = generator{
		Rand:      rand.New(rand.NewPCG(seed, 0)),
		numbering: &numbering{revisions: []int64{0, empty.GetHeader().GetRevision()}, leases: map[int64]int64{}},
	}
	p.watches = watches{etcd: openWatchStream(t, p.etcd), ours: openWatchStream(t, p.ours), open: map[int64]*pb.WatchCreateRequest{}}
	return p
}

// note counts a case, if it has occurred.
func (p *pair) note(what string, occurred bool) {
	if occurred {
		p.reached[what]++
	}
}

// translate returns a request in our numbers, and adds it to the story.
func (p *pair) translate(method string, request proto.Message) (ours proto.Message, between bool) {
	// The gaps between our revisions may vary from run to run, so they must not affect the requests that follow.
	ours, between = p.toOurs(request, rand.New(rand.NewPCG(p.Uint64(), 0)))
	p.story = append(p.story, fmt.Sprintf("at %d (our %d): %s %s", p.latest(), p.revisions[p.latest()], path.Base(method), show(request)))
	return ours, between
}

func (p *pair) fail(format string, args ...any) {
	p.t.Helper()
	p.t.Fatalf("%s\nThe last requests, with %d compacted:\n%s", fmt.Sprintf(format, args...), p.compacted, strings.Join(p.story[max(len(p.story)-8, 0):], "\n"))
}

func describe(err error) string {
	return fmt.Sprintf("%v: %s", status.Code(err), status.Convert(err).Message())
}

// show prints a message with its long values and lists cut short.
func show(m proto.Message) string {
	m = proto.Clone(m)
	digest := func(value *[]byte) {
		if len(*value) > 100 {
			*value = fmt.Appendf(nil, "%d bytes, CRC %x", len(*value), crc32.ChecksumIEEE(*value))
		}
	}
	for _, put := range within[*pb.PutRequest](m) {
		digest(&put.Value)
	}
	for _, kv := range within[*mvccpb.KeyValue](m) {
		digest(&kv.Value)
	}
	for _, txn := range within[*pb.TxnRequest](m) {
		txn.Compare = txn.GetCompare()[:min(len(txn.GetCompare()), 4)]
	}
	return fmt.Sprintf("{%v}", m)
}

// answer is any of etcd's responses.
type answer interface {
	proto.Message
	GetHeader() *pb.ResponseHeader
}

// call sends a request to both servers, and fails the test unless they answer alike. It returns etcd's answer,
// or nil if the request was refused or not sent. The argument empty gives the answer's type.
func call[A answer](p *pair, method string, request proto.Message, empty A) (none A) {
	p.t.Helper()
	if p.avoided(method, request) {
		p.note("differs on purpose", true)
		return none
	}
	etcds, ours := proto.CloneOf(empty), proto.CloneOf(empty)
	ourRequest, between := p.translate(method, request)
	ourErr := p.exchange(p.ours, method, ourRequest, ours)
	if refusedOnPurpose(request, ourErr) {
		p.note("differs on purpose", true)
		return none
	}
	etcdErr := p.exchange(p.etcd, method, request, etcds)
	if describe(ourErr) != describe(etcdErr) {
		p.fail("etcd: %s\nours: %s", describe(etcdErr), describe(ourErr))
	}
	p.note("requests", true)
	if etcdErr != nil {
		text, _, _ := strings.Cut(strings.TrimPrefix(status.Convert(etcdErr).Message(), "etcdserver: "), " (")
		p.note(path.Base(method)+": "+text, true)
		return none
	}
	p.note(path.Base(method), true)
	p.note(path.Base(method)+" between our revisions", between)
	p.learn(request, etcds, ours)
	p.toEtcds(ours)
	blur(etcds)
	blur(ours)
	if !proto.Equal(etcds, ours) {
		p.fail("etcd: %s\nours: %s", show(etcds), show(ours))
	}
	return etcds
}

// learn extends the numbering by the revision or the lease ID that a request has made.
func (p *pair) learn(request proto.Message, etcds, ours answer) {
	p.t.Helper()
	if revision := ours.GetHeader().GetRevision(); etcds.GetHeader().GetRevision() > p.latest() {
		if revision <= p.revisions[p.latest()] {
			p.fail("etcd has a new revision, and we have none: %s", show(ours))
		}
		p.revisions = append(p.revisions, revision)
	}
	if grant, ok := request.(*pb.LeaseGrantRequest); ok && grant.GetID() == 0 {
		id := func(a answer) int64 { return within[*pb.LeaseGrantResponse](a)[0].GetID() }
		if id(ours) <= 0 {
			p.fail("we chose the lease ID %d", id(ours))
		}
		p.leases[id(etcds)] = id(ours)
	}
}

// exchange makes one call. For a stream, it merges all the responses into one.
func (p *pair) exchange(conn *grpc.ClientConn, method string, request, response proto.Message) error {
	ctx, cancel := context.WithTimeout(p.t.Context(), servetest.Patience)
	defer cancel()
	if method != pb.KV_RangeStream_FullMethodName && method != pb.Lease_LeaseKeepAlive_FullMethodName {
		return conn.Invoke(ctx, method, request, response)
	}
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
	if err != nil {
		return err
	}
	if err := errors.Join(stream.SendMsg(request), stream.CloseSend()); err != nil {
		return err
	}
	for n := 1; ; n++ {
		part := response.ProtoReflect().New().Interface()
		if method == pb.KV_RangeStream_FullMethodName {
			part = new(pb.RangeStreamResponse)
		}
		if err := stream.RecvMsg(part); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if page, ok := part.(*pb.RangeStreamResponse); ok {
			part = page.GetRangeResponse()
		}
		proto.Merge(response, part)
		p.note("a stream of ours with several responses", conn == p.ours && n == 2)
	}
}
