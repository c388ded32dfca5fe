package client

import (
	"bytes"
	"context"
	"errors"
	"iter"
	"net"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/transport"
)

const fakeElectionTimeout = time.Second

var (
	errWaiting    = rsm.Errorf(rsm.ErrNotMember, "waiting to be added")
	errRemoved    = rsm.Errorf(rsm.ErrRemoved, "removed by alice")
	errLeaderless = errors.New("no leader is known")
	errDraining   = rsm.Errorf(rsm.ErrClosed, "shutting down")
)

func cluster(name string, id byte, epoch uint64) *wire.Cluster {
	return &wire.Cluster{Name: name, Id: bytes.Repeat([]byte{id}, 16), Epoch: &wire.Epoch{Number: epoch}}
}

// world is an in-memory network of scripted servers, on fake time. A server is
// named by its host, on the default port.
type world struct {
	t *testing.T

	mu        sync.Mutex
	listeners map[string]*bufconn.Listener
	names     map[string][]string
	dials     int
}

func inWorld(t *testing.T, test func(t *testing.T, w *world)) {
	t.Helper()
	bubble.Run(t, func(t *testing.T) {
		test(t, &world{t: t, listeners: map[string]*bufconn.Listener{}, names: map[string][]string{}})
	})
}

func (w *world) dial(ctx context.Context, address string) (net.Conn, error) {
	w.mu.Lock()
	w.dials++
	listener := w.listeners[strings.TrimSuffix(address, ":7400")]
	w.mu.Unlock()
	if listener == nil {
		return nil, syscall.ECONNREFUSED
	}
	return listener.DialContext(ctx)
}

func (w *world) dialCount() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.dials
}

// lookup resolves a host that ends in ".dns" by the table, and any other to itself.
func (w *world) lookup(ctx context.Context, host string) ([]string, error) {
	if host == "hung.dns" {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	if !strings.HasSuffix(host, ".dns") {
		return []string{host}, nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if hosts := w.names[host]; hosts != nil {
		return hosts, nil
	}
	return nil, errors.New("no such host")
}

func (w *world) resolve(name string, hosts ...string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.names[name] = hosts
}

func (w *world) listen(host string) *bufconn.Listener {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.listeners[host] = bufconn.Listen(1 << 16)
	return w.listeners[host]
}

// hang starts the host "hung", which accepts connections and never sends anything.
func (w *world) hang() {
	listener := w.listen("hung")
	var accepting sync.WaitGroup
	accepting.Go(func() {
		for {
			if _, err := listener.Accept(); err != nil {
				return
			}
		}
	})
	w.t.Cleanup(func() {
		_ = listener.Close()
		accepting.Wait()
	})
}

// serve starts a healthy server of the cluster "prod", with the given changes.
func (w *world) serve(host string, changes ...func(*fake)) *fake {
	f := &fake{name: host, beacon: &wire.Beacon{
		Protocol: wire.Protocol, Cluster: cluster("prod", 1, 1), HasState: true, ElectionTimeout: int64(fakeElectionTimeout),
	}}
	f.change(changes...)
	server := transport.NewServer(w.listen(host), f, transport.Access{})
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve() })
	f.kill = func() {
		w.mu.Lock()
		delete(w.listeners, host)
		w.mu.Unlock()
		server.Close()
		serving.Wait()
	}
	w.t.Cleanup(f.kill)
	return f
}

// connect returns a client, and a connection like the one that its managers use.
func (w *world) connect(config Config, seeds ...string) (*Client, *remote) {
	config.Seeds, config.Dial, config.LookupHost, config.Insecure = seeds, w.dial, w.lookup, true
	c, err := Connect(w.t.Context(), config)
	if err != nil {
		w.t.Fatal(err)
	}
	w.t.Cleanup(func() { _ = c.Close() })
	return c, &remote{tracker: c.tracker}
}

func (w *world) within(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(w.t.Context(), d)
	w.t.Cleanup(cancel)
	return ctx
}

// servedBy requires that a query is answered within d, by the named server.
func (w *world) servedBy(conn *remote, want string, d time.Duration) {
	w.t.Helper()
	if got, err := conn.Query(w.within(d), rsm.Query{}); err != nil || string(got) != want {
		w.t.Fatalf("served by %q, %v; want %q within %v", got, err, want, d)
	}
}

// fake is a server that answers every call with its own name, unless told otherwise.
type fake struct {
	name    string
	kill    func()
	changed rsm.Signal

	mu       sync.Mutex
	beacon   *wire.Beacon
	silent   bool
	behave   func(ctx context.Context) error
	commands []rsm.Command
	watches  int
	// backend, if set, gives the answers. It is set before the first call.
	backend rsm.Conn
}

func (f *fake) change(changes ...func(*fake)) {
	f.mu.Lock()
	for _, change := range changes {
		change(f)
	}
	f.mu.Unlock()
	f.changed.Notify()
}

func unfit(err error) func(*fake)    { return func(f *fake) { f.beacon.Unfit = rsm.EncodeError(err) } }
func of(c *wire.Cluster) func(*fake) { return func(f *fake) { f.beacon.Cluster = c } }
func at(now int64) func(*fake)       { return func(f *fake) { f.beacon.Time = now } }
func stateless(f *fake)              { f.beacon.HasState = false }
func silent(f *fake)                 { f.silent = true }

func behaving(behave func(context.Context) error) func(*fake) {
	return func(f *fake) { f.behave = behave }
}

func failing(err error) func(*fake) { return behaving(func(context.Context) error { return err }) }

// stuck holds every call until its caller gives up.
func stuck(f *fake) {
	f.behave = func(ctx context.Context) error {
		<-ctx.Done()
		return rsm.OutcomeUnknown(ctx.Err())
	}
}

func roster(version uint64, hosts ...string) func(*fake) {
	return func(f *fake) {
		f.beacon.Version, f.beacon.Servers = version, nil
		for _, host := range hosts {
			f.beacon.Servers = append(f.beacon.Servers, &wire.Server{Address: host + ":7400"})
		}
	}
}

func (f *fake) received() []rsm.Command {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.commands)
}

func (f *fake) answer(ctx context.Context) ([]byte, error) {
	f.mu.Lock()
	behave := f.behave
	f.mu.Unlock()
	if behave != nil {
		if err := behave(ctx); err != nil {
			return nil, err
		}
	}
	return []byte(f.name), nil
}

func (f *fake) Propose(ctx context.Context, command rsm.Command) ([]byte, error) {
	f.mu.Lock()
	f.commands = append(f.commands, command)
	f.mu.Unlock()
	result, err := f.answer(ctx)
	if err == nil && f.backend != nil {
		return f.backend.Propose(ctx, command)
	}
	return result, err
}

func (f *fake) Query(ctx context.Context, _ rsm.Query) ([]byte, error) { return f.answer(ctx) }

func (f *fake) Transfer(ctx context.Context, _ rsm.Seat) error {
	_, err := f.answer(ctx)
	return err
}

// Watch sends one answer, and then holds the stream open.
func (f *fake) Watch(ctx context.Context, watch rsm.Watch) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		f.mu.Lock()
		f.watches++
		f.mu.Unlock()
		if event, err := f.answer(ctx); err == nil && f.backend != nil {
			f.backend.Watch(ctx, watch)(yield)
		} else if yield(event, err) && err == nil {
			<-ctx.Done()
		}
	}
}

func (f *fake) Status() *wire.NodeStatus {
	f.mu.Lock()
	defer f.mu.Unlock()
	return &wire.NodeStatus{Name: f.name, Cluster: f.beacon.GetCluster()}
}

func (f *fake) Follow(ctx context.Context, _ *wire.FollowRequest, send func(*wire.Beacon) error) error {
	var told uint64
	for ctx.Err() == nil {
		changed := f.changed.Changed()
		f.mu.Lock()
		beacon, silent := proto.CloneOf(f.beacon), f.silent
		f.mu.Unlock()
		if beacon.GetVersion() == told {
			beacon.Servers = nil
		}
		if told = beacon.GetVersion(); !silent {
			if err := send(beacon); err != nil {
				return err
			}
		}
		select {
		case <-changed:
		case <-time.After(fakeElectionTimeout / 2):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

func (*fake) Probe(*wire.Standing) *wire.Standing                        { return &wire.Standing{} }
func (*fake) Join(context.Context, *wire.JoinRequest) *wire.JoinResponse { return &wire.JoinResponse{} }
func (*fake) AwaitMesh(context.Context) *transport.Mesh                  { return nil }
func (*fake) Mesh() *transport.Mesh                                      { return nil }

func requireWords(t *testing.T, err error, words ...string) {
	t.Helper()
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			t.Errorf("the error %q lacks %q", err, word)
		}
	}
}

func (*fake) Services() rsm.Services { return nil }
