package etcdapi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/rsm"
)

// leasesAtOnce is how many leases an import asks about at a time. etcd describes only one in a call.
const leasesAtOnce = 128

// eventsTimeout is how long an import waits for the events of the latest revision. There may be none, as after a
// restore that has raised the revision, and not every version of etcd can be trusted to say so.
const eventsTimeout = 5 * time.Second

// source is the etcd that an import reads, through one of its members.
type source struct {
	config   ImportConfig
	endpoint string
	conn     *grpc.ClientConn
	token    atomic.Pointer[string]

	// These are as of when it was opened.
	revision, keys int64
}

// openSource connects to the first endpoint that answers.
func openSource(ctx context.Context, config ImportConfig, options ...grpc.DialOption) (*source, error) {
	if len(config.Endpoints) == 0 {
		return nil, rsm.Errorf(rsm.ErrInvalid, "no endpoint is given")
	}
	security := insecure.NewCredentials()
	if config.TLS != nil {
		security = credentials.NewTLS(config.TLS)
	}
	var failures []error
	for _, endpoint := range config.Endpoints {
		s := &source{config: config, endpoint: endpoint}
		var err error
		s.conn, err = grpc.NewClient("passthrough:///"+endpoint, append(options, grpc.WithTransportCredentials(security),
			grpc.WithChainUnaryInterceptor(s.intercept), grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)))...)
		if err == nil {
			if err = s.begin(ctx); err == nil {
				return s, nil
			}
			_ = s.conn.Close()
		}
		if failures = append(failures, fmt.Errorf("%s: %w", endpoint, err)); ctx.Err() != nil {
			break
		}
	}
	return nil, errors.Join(failures...)
}

func (s *source) begin(ctx context.Context) error {
	if err := s.logIn(ctx); err != nil {
		return err
	}
	all, err := pb.NewKVClient(s.conn).Range(ctx, &pb.RangeRequest{Key: []byte{0}, RangeEnd: []byte{0}, CountOnly: true})
	switch {
	case isEtcdError(err, rpctypes.ErrGRPCUserEmpty):
		return errors.New("it has authentication on: give a user and a password")
	case s.config.TLS == nil && strings.Contains(status.Convert(err).Message(), "server preface"):
		return failedTo("it does not answer gRPC in plaintext, so it may need TLS", err)
	case err != nil:
		return failedTo("count the keys", err)
	}
	if s.revision, s.keys = all.GetHeader().GetRevision(), all.GetCount(); s.revision < 1 || s.revision > math.MaxInt64/2 {
		return rsm.Errorf(rsm.ErrLimit, "its revision, %d, is out of range", s.revision)
	}
	return nil
}

func isEtcdError(err, etcds error) bool { return rpctypes.ErrorDesc(err) == rpctypes.ErrorDesc(etcds) }

func failedTo(what string, err error) error {
	return fmt.Errorf("%s: %s", what, status.Convert(err).Message())
}

// logIn gets a token, if there is a user and the source wants one.
func (s *source) logIn(ctx context.Context) error {
	if s.config.User == "" {
		return nil
	}
	r, err := pb.NewAuthClient(s.conn).Authenticate(ctx, &pb.AuthenticateRequest{Name: s.config.User, Password: s.config.Password})
	if err == nil {
		s.token.Store(new(r.GetToken()))
	} else if !isEtcdError(err, rpctypes.ErrGRPCAuthNotEnabled) {
		return failedTo(fmt.Sprintf("log in as %q", s.config.User), err)
	}
	return nil
}

// intercept gives a call its timeout and the token. A token can expire during a long import, and is then replaced.
func (s *source) intercept(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	if s.config.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, s.config.Timeout)
		defer cancel()
	}
	if s.token.Load() == nil || method == pb.Auth_Authenticate_FullMethodName {
		return invoke(ctx, method, request, reply, conn, options...)
	}
	call := func() error { return invoke(s.withToken(ctx), method, request, reply, conn, options...) }
	if err := call(); !isEtcdError(err, rpctypes.ErrGRPCInvalidAuthToken) && !isEtcdError(err, rpctypes.ErrGRPCAuthOldRevision) {
		return err
	}
	if err := s.logIn(ctx); err != nil {
		return err
	}
	return call()
}

func (s *source) withToken(ctx context.Context) context.Context {
	if token := s.token.Load(); token != nil {
		return metadata.AppendToOutgoingContext(ctx, rpctypes.TokenFieldNameGRPC, *token)
	}
	return ctx
}

func errChanged(format string, args ...any) error {
	return fmt.Errorf("it changed while it was read: %s; stop its writers, and import again", fmt.Sprintf(format, args...))
}

// checkRevision returns an error if a response shows that a key has changed.
func (s *source) checkRevision(header *pb.ResponseHeader) error {
	if header.GetRevision() > s.revision {
		return errChanged("its revision went from %d to %d", s.revision, header.GetRevision())
	}
	return nil
}

func compareUnsigned(a, b int64) int { return cmp.Compare(uint64(a), uint64(b)) }

// leaseIDs returns the IDs of all leases, in the order of [compareUnsigned].
func (s *source) leaseIDs(ctx context.Context) ([]int64, error) {
	list, err := pb.NewLeaseClient(s.conn).LeaseLeases(ctx, &pb.LeaseLeasesRequest{})
	if err != nil {
		return nil, failedTo("list the leases", err)
	}
	ids := make([]int64, len(list.GetLeases()))
	for i, l := range list.GetLeases() {
		ids[i] = l.GetID()
	}
	slices.SortFunc(ids, compareUnsigned)
	if ids = slices.Compact(ids); len(ids) > 0 && ids[0] == 0 {
		return nil, errors.New("it lists a lease with no ID")
	}
	return ids, nil
}

// eachLease visits the leases, with their keys, in the order of ids.
func (s *source) eachLease(ctx context.Context, ids []int64, visit func(i int, l *pb.LeaseTimeToLiveResponse) error) error {
	for first := 0; first < len(ids); first += leasesAtOnce {
		leases := make([]*pb.LeaseTimeToLiveResponse, min(leasesAtOnce, len(ids)-first))
		asking, ctx := errgroup.WithContext(ctx)
		for i := range leases {
			asking.Go(func() (err error) {
				leases[i], err = s.describe(ctx, ids[first+i])
				return err
			})
		}
		if err := asking.Wait(); err != nil {
			return err
		}
		for i, l := range leases {
			if err := visit(first+i, l); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *source) describe(ctx context.Context, id int64) (*pb.LeaseTimeToLiveResponse, error) {
	l, err := pb.NewLeaseClient(s.conn).LeaseTimeToLive(ctx, &pb.LeaseTimeToLiveRequest{ID: id, Keys: true})
	switch {
	case err != nil:
		return nil, failedTo("read "+leaseName(id), err)
	case l.GetGrantedTTL() == 0: // A TTL of -1 can also be that of a lease that is a second overdue.
		return nil, errChanged("%s ended", leaseName(id))
	}
	l.ID = id
	return l, s.checkRevision(l.GetHeader())
}

// eachLatestEvent visits the events of the latest revision, until visit returns false. It reports whether it has
// visited them all, which it cannot if the source no longer has them.
func (s *source) eachLatestEvent(ctx context.Context, visit func(*mvccpb.Event) bool) (all bool, err error) {
	if s.revision == 1 { // That of an etcd which has never had a key.
		return true, nil
	}
	watching, cancel := context.WithCancel(s.withToken(ctx))
	defer cancel()
	defer time.AfterFunc(eventsTimeout, cancel).Stop()
	stream, err := pb.NewWatchClient(s.conn).Watch(watching)
	if err == nil { // Recv has the cause if Send fails.
		_ = stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: &pb.WatchCreateRequest{
			Key: []byte{0}, RangeEnd: []byte{0}, StartRevision: s.revision, Fragment: true,
		}}})
	}
	for err == nil {
		var r *pb.WatchResponse
		if r, err = stream.Recv(); r.GetCanceled() {
			return false, nil
		}
		for _, event := range r.GetEvents() {
			if revision := event.GetKv().GetModRevision(); revision != s.revision || !visit(event) {
				return false, s.checkRevision(&pb.ResponseHeader{Revision: revision})
			}
		}
		if len(r.GetEvents()) > 0 && !r.GetFragment() {
			return true, nil
		}
	}
	if watching.Err() != nil && ctx.Err() == nil {
		return false, nil
	}
	return false, failedTo("watch the latest revision", err)
}

// eachKey visits the keys in order.
func (s *source) eachKey(ctx context.Context, visit func(*mvccpb.KeyValue) error) error {
	var last []byte
	var read int64
	for pages := newPager(); !pages.done; {
		page, err := pb.NewKVClient(s.conn).Range(ctx, pages.request(s.revision), grpc.MaxCallRecvMsgSize(maxPageBytes))
		switch {
		case status.Code(err) == codes.ResourceExhausted && pages.shrink():
			continue
		case isEtcdError(err, rpctypes.ErrGRPCCompacted):
			return errChanged("it was compacted past revision %d", s.revision)
		case err != nil:
			return failedTo("read the keys from "+kvproto.Quote(string(pages.start)), err)
		case page.GetMore() && len(page.GetKvs()) == 0:
			return errors.New("it answers with an empty page of keys")
		}
		if err := s.checkRevision(page.GetHeader()); err != nil {
			return err
		}
		for _, kv := range page.GetKvs() {
			if slices.Compare(kv.GetKey(), last) <= 0 {
				return fmt.Errorf("it answers with key %s out of order", kvproto.Quote(string(kv.GetKey())))
			}
			if err := visit(kv); err != nil {
				return err
			}
			last, read = kv.GetKey(), read+1
		}
		pages.advance(page)
	}
	if read != s.keys {
		return fmt.Errorf("it counts %d keys, and has returned %d", s.keys, read)
	}
	return nil
}

// checkUnchanged returns an error if a key has changed since the source was opened, or its leases are not ids.
func (s *source) checkUnchanged(ctx context.Context, ids []int64) error {
	// A member lists the leases that it has applied, so this linearizable read must come first.
	latest, err := pb.NewKVClient(s.conn).Range(ctx, &pb.RangeRequest{Key: []byte{0}, CountOnly: true})
	if err != nil {
		return failedTo("read the revision", err)
	}
	if err := s.checkRevision(latest.GetHeader()); err != nil {
		return err
	}
	now, err := s.leaseIDs(ctx)
	if err != nil {
		return err
	}
	for len(ids) > 0 && len(now) > 0 && ids[0] == now[0] {
		ids, now = ids[1:], now[1:]
	}
	switch {
	case len(ids) > 0 && (len(now) == 0 || compareUnsigned(ids[0], now[0]) < 0):
		return errChanged("%s ended", leaseName(ids[0]))
	case len(now) > 0:
		return errChanged("%s was granted", leaseName(now[0]))
	}
	return nil
}
