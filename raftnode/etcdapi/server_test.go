package etcdapi

import (
	"bytes"
	"context"
	"io"
	"net"
	"os/exec"
	"runtime/pprof"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/raftnodetest"
)

// serveOn runs Serve, and labels its goroutines with the test's name. It returns a function that waits for it.
func serveOn(t *testing.T, ctx context.Context, node *raftnode.Node, listener net.Listener) (wait func() error) {
	var err error
	done := make(chan struct{})
	go pprof.Do(ctx, pprof.Labels("serving", t.Name()), func(ctx context.Context) {
		defer close(done)
		err = Serve(ctx, node, listener)
	})
	wait = func() error { <-done; return err }
	t.Cleanup(func() { _ = wait() })
	return wait
}

// wantNoGoroutines requires that all which serveOn has started in this test have ended.
func wantNoGoroutines(t *testing.T) {
	t.Helper()
	synctest.Wait()
	var profile strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&profile, 1)
	for stack := range strings.SplitSeq(profile.String(), "\n\n") {
		if strings.Contains(stack, `"serving":"`+t.Name()+`"`) {
			t.Errorf("a goroutine has outlived Serve:\n%s", stack)
		}
	}
}

func tryPut(t *testing.T, conn *grpc.ClientConn, options ...grpc.CallOption) (servedBy uint64, _ error) {
	response, err := pb.NewKVClient(conn).Put(t.Context(), &pb.PutRequest{Key: []byte("k")}, options...)
	return response.GetHeader().GetMemberId(), err
}

// openStream returns a function that waits for the end of a stream that is open by then.
func openStream(t *testing.T, conn *grpc.ClientConn) (end func() error) {
	stream := must(healthpb.NewHealthClient(conn).Watch(t.Context(), &healthpb.HealthCheckRequest{}))
	must(stream.Recv())
	return func() error { _, err := stream.Recv(); return err }
}

func TestClientsLeaveANodeThatIsRemovedAndReturnWhenItIsAdded(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		c.Found("a", "b")
		listeners := map[string]*bufconn.Listener{"a": serve(t, c.Node("a")), "b": serve(t, c.Node("b"))}
		endpoints := manual.NewBuilderWithScheme("passthrough")
		endpoints.InitialState(resolver.State{Addresses: []resolver.Address{{Addr: "b"}, {Addr: "a"}}})
		both := dial(t, nil, grpc.WithResolvers(endpoints), grpc.WithDefaultServiceConfig(`{"loadBalancingPolicy": "round_robin"}`),
			grpc.WithContextDialer(func(ctx context.Context, name string) (net.Conn, error) { return listeners[name].DialContext(ctx) }))
		onlyB, web, b := dial(t, listeners["b"]), newWebClient(t, listeners["b"], nil), etcdID(c.Node("b").Status().ID)
		c.Eventually("b takes its turn", func() bool { return must(tryPut(t, both)) == b })
		web.want(200, "header", "/v3/kv/put", putKV)
		streamEnd := openStream(t, onlyB)

		await(t, must(c.Node("a").Members().Remove(t.Context(), "b")))
		wantError(t, streamEnd(), rpctypes.ErrGRPCStopped)
		c.Eventually("b knows", func() bool { return c.Node("b").Status().State == raftnode.Removed })
		synctest.Wait() // The clients have read that they are to go away.
		for range 4 {
			if by, err := tryPut(t, both); err != nil || by == b {
				t.Errorf("a put after the removal gave %x, %v", by, err)
			}
		}
		began := time.Now()
		if _, err := tryPut(t, onlyB); status.Code(err) != codes.Unavailable || time.Since(began) > 0 {
			t.Errorf("a put on the removed node gave %v after %v", err, time.Since(began))
		}

		await(t, must(c.Node("a").Members().Add(t.Context(), "b")))
		if by := must(tryPut(t, onlyB, grpc.WaitForReady(true))); by != etcdID(c.Node("b").Status().ID) {
			t.Errorf("the member ID is %x", by)
		}
		web.want(200, "header", "/v3/kv/put", putKV) // Its connection has outlasted the first gRPC server.
	})
}

func TestServeEndsPromptlyAndLeavesNoGoroutine(t *testing.T) {
	for name, end := range map[string]func(*raftnode.Node, net.Listener, context.CancelFunc){
		"context":  func(_ *raftnode.Node, _ net.Listener, cancel context.CancelFunc) { cancel() },
		"shutdown": func(n *raftnode.Node, _ net.Listener, _ context.CancelFunc) { _ = n.Shutdown(context.Background()) },
		"close":    func(n *raftnode.Node, _ net.Listener, _ context.CancelFunc) { _ = n.Close() },
		"listener": func(_ *raftnode.Node, l net.Listener, _ context.CancelFunc) { _ = l.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
				c.Found("a")
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				listener := bufconn.Listen(64 << 10)
				served := serveOn(t, ctx, c.Node("a"), listener)
				streamEnd := openStream(t, dial(t, listener))
				next := newWebClient(t, listener, nil).stream("/v3/watch", `{"create_request": {"key": "aw=="}}`)
				next("created")
				for _, opening := range stalledOpenings {
					must(io.WriteString(must(listener.Dial()), opening))
				}
				synctest.Wait()

				began := time.Now()
				end(c.Node("a"), listener, cancel)
				if err := served(); (err != nil) != (name == "listener") || time.Since(began) > 3*stopGrace {
					t.Errorf("Serve returned %v after %v", err, time.Since(began))
				}
				wantError(t, streamEnd(), rpctypes.ErrGRPCStopped)
				next("etcdserver: server stopped")
				wantNoGoroutines(t)
			})
		})
	}
}

const emptySettings = "\x00\x00\x00\x04\x00\x00\x00\x00\x00"

// stalledOpenings has what clients have sent before they fall silent. The last is a whole opening.
var stalledOpenings = []string{
	"", "P", http2Preface, http2Preface + "\x00\x00\x06\x04\x00\x00\x00\x00\x00", "GET /health HT",
	"POST /v3/kv/put HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{", http2Preface + emptySettings,
}

func TestAConnectionThatFallsSilentIsClosed(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		c.Found("a")
		listener, deadline := serve(t, c.Node("a")), time.Now().Add(httpTimeout+time.Second)
		var conns []net.Conn
		for _, opening := range stalledOpenings[:len(stalledOpenings)-1] {
			conn := must(listener.Dial())
			must(io.WriteString(conn, opening))
			conns = append(conns, conn)
		}
		for i, conn := range conns {
			_ = conn.SetReadDeadline(deadline)
			if _, err := io.ReadAll(conn); err != nil {
				t.Errorf("after %q: %v", stalledOpenings[i], err)
			}
		}
	})
}

func TestAWriteThatIsCutShortByAStopHasAnUnknownOutcome(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		c.Found("a")
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		listener := bufconn.Listen(64 << 10)
		serveOn(t, ctx, c.Node("a"), listener)
		conn, answered := dial(t, listener), make(chan struct{})
		must(tryPut(t, conn))
		defer c.StallDisk("a")()
		time.AfterFunc(time.Millisecond, cancel)
		go func() {
			defer close(answered)
			newWebClient(t, listener, nil).want(500, "etcdserver: request timed out", "/v3/kv/put", putKV)
		}()
		_, err := tryPut(t, conn)
		wantError(t, err, errOutcomeUnknown)
		<-answered
	})
}

func FuzzReadOpening(f *testing.F) {
	for _, opening := range append(stalledOpenings, http2Preface+"\x00\x00\x00\x01\x00\x00\x00\x00\x01", http2Preface+"\xff\xff\xff"+emptySettings[3:]) {
		f.Add([]byte(opening))
	}
	f.Fuzz(func(t *testing.T, sent []byte) {
		r := bytes.NewReader(sent)
		isHTTP2, err := readOpening(r)
		read := len(sent) - r.Len()
		frame, hasPreface := bytes.CutPrefix(sent[:read], []byte(http2Preface))
		switch {
		case read > len(http2Preface)+frameHeaderBytes+maxFrameBytes:
			t.Errorf("it read %d bytes", read)
		case isHTTP2 && (!hasPreface || frame[3] != settingsFrame || len(frame) != frameHeaderBytes+int(frame[1])<<8+int(frame[2])):
			t.Errorf("it took %q for HTTP/2", sent[:read])
		case err == nil && !isHTTP2 && hasPreface:
			t.Error("it took HTTP/2 for HTTP/1")
		}
	})
}

func TestOtherPackagesLinkNothingOfEtcdsAPI(t *testing.T) {
	out, err := exec.Command("go", "list", "-deps", "..", "../admin", "../client", "../raftnodetest", "../statefulset").Output()
	if err != nil || strings.Contains(string(out), "go.etcd.io/etcd/") || strings.Contains(string(out), "grpc-gateway") {
		t.Errorf("their dependencies are %s: %v", out, err)
	}
}
