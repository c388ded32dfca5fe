package etcdapi

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/etcdserverpb/gw"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/hostport"
	"github.com/quorate/quorate/internal/rsm"
)

// maxBodyBytes holds the largest message, with its keys and values in base64.
const maxBodyBytes = 2 * maxMessageBytes

var errNotServing = status.Error(codes.Unavailable,
	"quorate: this node has not joined its cluster, was removed from it, or is shutting down; use another endpoint")

// gateway is etcd's JSON gateway. Its routes are generated from etcd's protobuf files, and call the gRPC
// server through a [relay].
type gateway struct {
	*server
	open      context.Context //nolint:containedctx // It is the lifetime of Serve.
	routes    *runtime.ServeMux
	marshaler runtime.Marshaler
	// ownHost is the host in the node's [URLTag], if any.
	ownHost string
}

func (s *server) newGateway(ctx context.Context) *gateway {
	g := &gateway{server: s, open: ctx, marshaler: &runtime.JSONPb{
		MarshalOptions:   protojson.MarshalOptions{UseProtoNames: true},
		UnmarshalOptions: protojson.UnmarshalOptions{DiscardUnknown: true},
	}}
	if own, err := url.Parse(s.front.Tags[URLTag]); err == nil {
		g.ownHost = own.Hostname()
	}
	g.routes = runtime.NewServeMux(runtime.WithMarshalerOption(runtime.MIMEWildcard, g.marshaler), runtime.WithDisablePathLengthFallback())
	// Registering a client cannot fail.
	_ = gw.RegisterKVHandlerClient(ctx, g.routes, pb.NewKVClient(relays{}))
	_ = gw.RegisterWatchHandlerClient(ctx, g.routes, pb.NewWatchClient(relays{}))
	_ = gw.RegisterLeaseHandlerClient(ctx, g.routes, pb.NewLeaseClient(relays{}))
	_ = gw.RegisterClusterHandlerClient(ctx, g.routes, pb.NewClusterClient(relays{}))
	_ = gw.RegisterMaintenanceHandlerClient(ctx, g.routes, pb.NewMaintenanceClient(relays{}))
	_ = gw.RegisterAuthHandlerClient(ctx, g.routes, pb.NewAuthClient(relays{}))
	return g
}

func (g *gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	r = r.Clone(r.Context())
	if rest, beta := strings.CutPrefix(r.URL.Path, "/v3beta/"); beta {
		r.URL.Path = "/v3/" + rest
	}
	if err := g.prepare(w, r); err != nil {
		runtime.HTTPError(r.Context(), g.routes, g.marshaler, quietWriter{w}, r, err)
		return
	}
	g.routes.ServeHTTP(quietWriter{w}, r)
}

// prepare checks a request, reads its body, and makes sure that its connection has a relay.
func (g *gateway) prepare(w http.ResponseWriter, r *http.Request) error {
	conn := httpConnOf(r.Context())
	exposed := !conn.client.caller.HasCertificate() && hostport.IsLoopback(conn.LocalAddr().String())
	if err := refuseBrowsers(r, exposed, g.ownHost); err != nil {
		return err
	}
	switch {
	case strings.HasPrefix(r.URL.Path, "/v3/lock/"):
		return errNoLockService
	case strings.HasPrefix(r.URL.Path, "/v3/election/"):
		return errNoElectionService
	}

	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBodyBytes))
	if errors.As(err, new(*http.MaxBytesError)) {
		return rpctypes.ErrGRPCRequestTooLarge
	} else if err == nil {
		err = g.checkStream(r.URL.Path, body)
	}
	if err != nil {
		return status.Error(codes.InvalidArgument, err.Error())
	}
	r.Body = io.NopCloser(bytes.NewReader(body))

	ctx, release := rsm.Within(r.Context(), g.open)
	defer release()
	if to := g.awaitGRPC(ctx); to != nil {
		return conn.relayTo(to)
	}
	w.Header().Set("Connection", "close") // A load balancer may then choose another node.
	return errNotServing
}

// refuseBrowsers refuses a request that a web page may have made. This port serves no page, and a browser
// gives the page's origin with every POST, even under DNS rebinding. Exposed says that the request came in
// plaintext on loopback. Its Host is then checked too, as package admin does.
func refuseBrowsers(r *http.Request, exposed bool, ownHost string) error {
	if r.Header.Get("Origin") != "" {
		return status.Error(codes.PermissionDenied, "quorate: the gateway refuses a request with an Origin header, since a web page may have made it")
	}
	if exposed && !hostport.NamesThisHost(r.Host) && !strings.EqualFold((&url.URL{Host: r.Host}).Hostname(), ownHost) {
		return status.Errorf(codes.PermissionDenied, "quorate: in plaintext on loopback the gateway answers only under the name localhost, "+
			"a loopback address or the host that it advertises (--etcd-advertise), not under %.260q", r.Host)
	}
	return nil
}

// checkStream decodes the requests of a stream. The generated routes do not tell a client that one is
// malformed, and it would wait for ever.
func (g *gateway) checkStream(path string, body []byte) error {
	var request proto.Message
	switch path {
	case "/v3/watch":
		request = new(pb.WatchRequest)
	case "/v3/lease/keepalive":
		request = new(pb.LeaseKeepAliveRequest)
	default:
		return nil
	}
	for decoder := g.marshaler.NewDecoder(bytes.NewReader(body)); ; {
		if err := decoder.Decode(request); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// quietWriter hides a failure to write, which the gateway's library would print to standard error whenever a
// client goes away. The failure still ends the request's context.
type quietWriter struct{ http.ResponseWriter }

func (w quietWriter) Write(p []byte) (int, error) {
	_, _ = w.ResponseWriter.Write(p)
	return len(p), nil
}

func (w quietWriter) Flush() { _ = http.NewResponseController(w.ResponseWriter).Flush() }
