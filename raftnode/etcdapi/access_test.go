package etcdapi

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/quorate/quorate/internal/pki/pkitest"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/raftnodetest"
	"github.com/quorate/quorate/transport"
	"github.com/quorate/quorate/transport/auth"
)

// foundWithTLS founds a cluster of one, and serves it.
func foundWithTLS(t *testing.T, c *raftnodetest.Cluster, edit func(*raftnode.Config)) (ca pkitest.Pair, listener *bufconn.Listener) {
	ca = pkitest.NewCA(t, "ours")
	own := ca.Issue("a", "peer", func(c *x509.Certificate) { c.DNSNames = []string{"localhost"} })
	node := c.Start("a", func(config *raftnode.Config) {
		config.Seeds, config.TLS, config.Insecure = nil, must(auth.FromConfig(own.Config(ca))), false
	}, edit)
	c.Ready("a")
	return ca, serve(t, node)
}

// twoWayCaller makes each call both over gRPC and through the gateway.
type twoWayCaller struct {
	conn *grpc.ClientConn
	web  webClient
}

func newTwoWayCaller(t *testing.T, listener *bufconn.Listener, config *tls.Config) twoWayCaller {
	if config == nil {
		return twoWayCaller{dial(t, listener), newWebClient(t, listener, nil)}
	}
	return twoWayCaller{dial(t, listener, grpc.WithTransportCredentials(credentials.NewTLS(config))), newWebClient(t, listener, config.Clone())}
}

type sampleCall struct {
	method, path string
	request      proto.Message
}

var (
	callPut     = sampleCall{pb.KV_Put_FullMethodName, "/v3/kv/put", &pb.PutRequest{Key: []byte("k")}}
	callCompact = sampleCall{pb.KV_Compact_FullMethodName, "/v3/kv/compaction", &pb.CompactionRequest{}}
	callList    = sampleCall{pb.Cluster_MemberList_FullMethodName, "/v3/cluster/member/list", &pb.MemberListRequest{}}
	callStatus  = sampleCall{pb.Maintenance_Status_FullMethodName, "/v3/maintenance/status", &pb.StatusRequest{}}
	callAlarm   = sampleCall{pb.Maintenance_Alarm_FullMethodName, "/v3/maintenance/alarm", &pb.AlarmRequest{}}
)

func callMove(to *raftnode.Node) sampleCall {
	return sampleCall{pb.Maintenance_MoveLeader_FullMethodName, "/v3/maintenance/transfer-leadership", &pb.MoveLeaderRequest{TargetID: etcdID(to.Status().ID)}}
}

func (c twoWayCaller) may(calls ...sampleCall) {
	c.web.t.Helper()
	c.want(nil, 200, calls)
}

func (c twoWayCaller) mayNot(calls ...sampleCall) {
	c.web.t.Helper()
	c.want(rpctypes.ErrGRPCPermissionDenied, 403, calls)
}

func (c twoWayCaller) want(err error, code int, calls []sampleCall) {
	t := c.web.t
	t.Helper()
	for _, call := range calls {
		wantError(t, c.conn.Invoke(t.Context(), call.method, call.request, &emptypb.Empty{}), err)
		c.web.want(code, status.Convert(err).Message(), call.path, string(must(protojson.Marshal(call.request))))
	}
}

// isShutOut requires that no call gets as far as the server.
func (c twoWayCaller) isShutOut() {
	t := c.web.t
	t.Helper()
	if err := c.conn.Invoke(t.Context(), callPut.method, callPut.request, &emptypb.Empty{}); status.Code(err) != codes.Unavailable {
		t.Errorf("a put gave %v", err)
	}
	if response, err := c.web.send(callPut.path, putKV); err == nil {
		_ = response.Body.Close()
		t.Errorf("the gateway answered %s", response.Status)
	}
}

func TestACertificatesRoleHolds(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		ca, listener := foundWithTLS(t, c, func(*raftnode.Config) {})
		as := func(config *tls.Config) twoWayCaller { return newTwoWayCaller(t, listener, config) }
		anonymous := ca.Config(ca)
		anonymous.Certificates = nil
		for _, config := range []*tls.Config{nil, anonymous, pkitest.NewCA(t, "theirs").Issue("x", "operator").Config(ca), ca.Issue("x", "none").Config(ca)} {
			as(config).isShutOut()
		}
		if _, err := c.Node("a").KV().Get(t.Context(), "k"); err == nil {
			t.Error("a caller that was shut out has written")
		}

		client, operator := as(ca.Issue("app", "client").Config(ca)), as(ca.Issue("alice", "operator").Config(ca))
		operator.may(callPut, callCompact, callMove(c.Node("a")))
		client.may(callPut, callList, callStatus, callAlarm)
		trim := callCompact
		trim.request = &pb.CompactionRequest{Revision: int64(must(c.Node("a").KV().History(t.Context())).Latest)}
		client.mayNot(callCompact, trim, callMove(c.Node("a")))
	})
}

func TestAuthorizeIsAskedAboutEachCallersOwnCalls(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		ca, listener := foundWithTLS(t, c, func(config *raftnode.Config) {
			// A caller is named after the action that it may not take.
			config.Authorize = func(_ context.Context, r auth.Request) error {
				if r.Caller.Name == string(r.Action) {
					return errors.New("no")
				}
				return nil
			}
		})
		without := func(action auth.Action) twoWayCaller {
			return newTwoWayCaller(t, listener, ca.Issue(string(action), "operator").Config(ca))
		}
		move := callMove(c.Node("a"))
		without("nothing").may(callPut, callList, callStatus, callAlarm, move)
		without(auth.WriteKey).mayNot(callPut)
		without(auth.ReadMembers).mayNot(callList, move)
		without(auth.Connect).mayNot(callStatus, callAlarm)
		without(auth.Transfer).mayNot(move)
	})
}

func TestMixedTLSAcceptsPlaintextAndListsItsCallers(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		ca, listener := foundWithTLS(t, c, func(config *raftnode.Config) { config.MixedTLS, config.Insecure = true, true })
		secure := newTwoWayCaller(t, listener, ca.Issue("app", "client").Config(ca))
		secure.may(callPut)
		secure.mayNot(callCompact)
		if callers := c.Node("a").Status().TLSMigration.Callers; len(callers) > 0 {
			t.Errorf("the plaintext callers are %v", callers)
		}
		newTwoWayCaller(t, listener, nil).may(callPut, callCompact)
		if callers := c.Node("a").Status().TLSMigration.Callers; len(callers) == 0 || callers[0].Name != "etcd client" {
			t.Errorf("the plaintext callers are %v", callers)
		}
	})
}

// wildcardListener seems to listen on every address.
type wildcardListener struct{ *bufconn.Listener }

func (wildcardListener) Addr() net.Addr { return &net.TCPAddr{IP: net.IPv4zero, Port: 2379} }

func TestPlaintextIsServedOnlyOnLoopback(t *testing.T) {
	mixed := must(auth.FromConfig(func() *tls.Config { ca := pkitest.NewCA(t, "ours"); return ca.Issue("a", "peer").Config(ca) }()))
	for _, config := range []raftnode.Config{{}, {TLS: mixed, MixedTLS: true}} {
		config.Dir = t.TempDir()
		node, listener := must(raftnode.Start(t.Context(), config)), bufconn.Listen(1)
		if err := Serve(t.Context(), node, wildcardListener{listener}); !errors.Is(err, transport.ErrPlaintext) || !strings.Contains(err.Error(), "0.0.0.0:2379") {
			t.Errorf("Serve returned %v", err)
		}
		if _, err := listener.Accept(); err == nil {
			t.Error("the listener was left open")
		}
		_ = node.Close()
	}
}
