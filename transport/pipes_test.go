package transport

import (
	"cmp"
	"context"
	"io"
	"iter"
	"log/slog"
	"net"
	"sync"
	"syscall"
	"testing"

	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/internal/quota"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/transport/auth"
)

// pipes is an in-memory network on fake time. An address without a listener refuses connections.
type pipes struct {
	t *testing.T

	mu        sync.Mutex
	listeners map[string]*bufconn.Listener
	dials     int
}

func onPipes(t *testing.T, test func(*testing.T, *pipes)) {
	t.Helper()
	bubble.Run(t, func(t *testing.T) { test(t, &pipes{t: t, listeners: map[string]*bufconn.Listener{}}) })
}

func (p *pipes) network(tls *auth.Credentials) Network {
	return Network{TLS: tls, Insecure: tls == nil, Dial: func(ctx context.Context, address string) (net.Conn, error) {
		p.mu.Lock()
		p.dials++
		listener := p.listeners[address]
		p.mu.Unlock()
		if listener == nil {
			return nil, syscall.ECONNREFUSED
		}
		return listener.DialContext(ctx)
	}}
}

func (p *pipes) dialCount() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.dials
}

func (p *pipes) listen(address string) net.Listener {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.listeners[address] = bufconn.Listen(1 << 20)
	return p.listeners[address]
}

// serve starts a server, and returns a function that stops it.
func (p *pipes) serve(address string, host Host, access Access) (stop func()) {
	access.Logger = cmp.Or(access.Logger, slog.New(slog.DiscardHandler))
	server := NewServer(p.listen(address), host, access)
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve() })
	stop = sync.OnceFunc(func() {
		p.mu.Lock()
		delete(p.listeners, address)
		p.mu.Unlock()
		server.Close()
		serving.Wait()
	})
	p.t.Cleanup(stop)
	return stop
}

const serverAddress = "server:7400"

// connect returns a new connection to the server at serverAddress.
func (p *pipes) connect(tls *auth.Credentials) *Conn {
	p.t.Helper()
	conn, err := p.network(tls).Connect(p.t.Context(), serverAddress)
	if err != nil {
		p.t.Fatal(err)
	}
	p.t.Cleanup(conn.Close)
	return conn
}

// stubHost is a node whose calls succeed and do nothing, unless a field says otherwise. A request's
// body is the name of the action that it needs.
type stubHost struct {
	propose func(context.Context, rsm.Command) error
	result  []byte
	query   func(rsm.Query) ([]byte, error)
	// A watch sends events, and then stays open.
	events [][]byte
}

type stubService struct{ rsm.Service }

func (stubService) QueryAccess(body []byte) rsm.Access { return rsm.Access{Action: rsm.Action(body)} }
func (stubService) WatchAccess(body []byte) rsm.Access { return rsm.Access{Action: rsm.Action(body)} }

func (stubService) Watch(context.Context, []byte, rsm.ReadState, *quota.Turn, func([]byte) error) error {
	return nil
}

func (stubHost) Services() rsm.Services {
	return rsm.Services{rsm.Leases: stubService{}, rsm.KV: stubService{}}
}

func (h stubHost) Propose(ctx context.Context, command rsm.Command) ([]byte, error) {
	if h.propose != nil {
		return h.result, h.propose(ctx, command)
	}
	return nil, command.Allow(rsm.Inspection{Access: rsm.Access{Action: rsm.Action(command.Body)}})
}

func (h stubHost) Query(ctx context.Context, query rsm.Query) ([]byte, error) {
	if err := query.Turn.Await(ctx, rsm.MaxAnswerBytes); err != nil {
		return nil, rsm.Mark(err, rsm.ErrOverloaded)
	}
	if h.query != nil {
		return h.query(query)
	}
	return nil, nil
}

func (h stubHost) Watch(ctx context.Context, _ rsm.Watch) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		// The empty first message tells the caller that the watch is open.
		for _, event := range append([][]byte{nil}, h.events...) {
			if !yield(event, nil) {
				return
			}
		}
		<-ctx.Done()
	}
}

func (stubHost) Follow(ctx context.Context, _ *wire.FollowRequest, send func(*wire.Beacon) error) error {
	err := send(&wire.Beacon{})
	<-ctx.Done()
	return err
}

func (stubHost) Status() *wire.NodeStatus {
	return &wire.NodeStatus{LastSlowApply: "took 1s; put of a secret key"}
}

func (stubHost) Transfer(context.Context, rsm.Seat) error { return nil }
func (stubHost) Backup(context.Context, io.Writer) error  { return nil }
func (stubHost) Probe(*wire.Standing) *wire.Standing      { return &wire.Standing{} }
func (stubHost) Join(context.Context, *wire.JoinRequest) *wire.JoinResponse {
	return &wire.JoinResponse{}
}
func (stubHost) Mesh() *Mesh { return nil }

func (stubHost) AwaitMesh(context.Context) *Mesh { return nil }

func encode(m proto.Message) []byte {
	body, err := proto.Marshal(m)
	if err != nil {
		panic(err)
	}
	return body
}
