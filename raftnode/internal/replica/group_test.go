package replica

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/raftnode/internal/apply"
	"github.com/quorate/quorate/raftnode/internal/core"
	"github.com/quorate/quorate/raftnode/internal/env"
	"github.com/quorate/quorate/raftnode/internal/trace"
	"github.com/quorate/quorate/storage"
)

// group is replicas on a network that a test can filter frame by frame, which a
// network of byte streams does not allow.
type group struct {
	t *testing.T

	mu      sync.Mutex
	members map[rsm.Seat]*member
	// copies says how many times a frame is delivered. Nil means once.
	copies func(from, to rsm.Seat, frame *wire.Frame) int
}

type member struct {
	*Replica
	group   *group
	counter *counter
	mail    chan delivery
	stop    func() error
	// syncTime is how long each write to its log takes.
	syncTime atomic.Int64
}

const counterID = rsm.KV

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newGroup starts replicas in the given configuration, inside a synctest bubble,
// and makes seat 1 the leader.
func newGroup(t *testing.T, config rsm.Configuration) *group {
	return newGroupWith(t, config, core.DefaultRetention, time.Second)
}

func newGroupWith(t *testing.T, config rsm.Configuration, retention core.Retention, electionTimeout time.Duration) *group {
	g := &group{t: t, members: map[rsm.Seat]*member{}}
	for _, seat := range config.Seats() {
		store, err := storage.Open("/data", storage.Options{FS: vfs.NewMem(), Memory: storage.MinMemory})
		must(t, err)
		must(t, Found(store, counterID, func(tx *rsm.Tx) error { return tx.Reconfigure(config) }))
		m := &member{group: g, counter: &counter{terms: make(chan rsm.Term, 100)}, mail: make(chan delivery, 10_000)}
		m.Replica, err = New(context.Background(), Config{
			Seat: seat, Name: fmt.Sprint("node", seat), Store: store, Services: map[rsm.ServiceID]rsm.Service{counterID: m.counter},
			ElectionTimeout: electionTimeout, Env: env.Env{Retention: retention, Trace: m.slowDown}, Meters: &Meters{},
			Priorities: func() rsm.Priorities { return nil }, Health: &HealthBoard{}, Logger: slog.New(slog.NewTextHandler(&m.counter.log, nil)),
		})
		must(t, err)
		g.members[seat] = m
	}
	for _, m := range g.members {
		m.start()
	}
	must(t, g.members[1].Transfer(t.Context(), 1))
	time.Sleep(electionTimeout)
	return g
}

func (m *member) slowDown(event trace.Event) {
	if write, ok := event.(trace.Writing); ok {
		select {
		case <-time.After(time.Duration(m.syncTime.Load())):
		case <-write.Stopping:
		}
	}
}

// delivery is frames on their way from a seat.
type delivery struct {
	from   rsm.Seat
	frames []*wire.Frame
}

func (m *member) start() {
	ctx, cancel := context.WithCancel(context.Background())
	var (
		wg  sync.WaitGroup
		err error
	)
	wg.Go(func() { err = m.Run(ctx, m) })
	wg.Go(func() {
		for ctx.Err() == nil {
			select {
			case d := <-m.mail:
				_ = m.Receive(ctx, d.from, d.frames)
			case <-ctx.Done():
			}
		}
	})
	m.stop = func() error {
		cancel()
		wg.Wait()
		return errors.Join(err, m.config.Store.Close())
	}
	m.group.t.Cleanup(func() { _ = m.stop() })
}

func (g *group) filter(copies func(from, to rsm.Seat, frame *wire.Frame) int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.copies = copies
}

func (g *group) deliveries(from, to rsm.Seat, frame *wire.Frame) int {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.copies == nil {
		return 1
	}
	return g.copies(from, to, frame)
}

func (m *member) SendData(to rsm.Seat, frame *wire.Frame) bool { return m.Send(to, frame) }

func (m *member) Send(to rsm.Seat, frame *wire.Frame) bool {
	if m.group.members[to] == nil {
		return false // A progress report can name any seat.
	}
	for range m.group.deliveries(m.config.Seat, to, frame) {
		select {
		case m.group.members[to].mail <- delivery{from: m.config.Seat, frames: []*wire.Frame{proto.CloneOf(frame)}}:
		default:
			return false
		}
	}
	return true
}

func (m *member) SendSnapshot(ctx context.Context, to rsm.Seat, message []byte, state io.WriterTo) error {
	if m.group.deliveries(m.config.Seat, to, &wire.Frame{Kind: &wire.Frame_Raft{Raft: message}}) == 0 {
		return errors.New("filtered")
	}
	var data bytes.Buffer
	if _, err := state.WriteTo(&data); err != nil {
		return err
	}
	return m.group.members[to].ReceiveSnapshot(ctx, m.config.Seat, message, &data)
}

// raftIn returns the Raft message in a frame, or nil.
func raftIn(frame *wire.Frame) *pb.Message {
	m := &pb.Message{}
	if frame.GetRaft() == nil || proto.Unmarshal(frame.GetRaft(), m) != nil {
		return nil
	}
	return m
}

func unless(drop bool) int {
	if drop {
		return 0
	}
	return 1
}

func (m *member) send(body, key string) (string, error) {
	result, err := m.Propose(m.group.t.Context(), rsm.Command{Service: counterID, Body: []byte(body), Key: key})
	return string(result), err
}

func (m *member) wantCount(want int) {
	m.group.t.Helper()
	got, err := m.Query(m.group.t.Context(), rsm.Query{Service: counterID})
	if err != nil || string(got) != strconv.Itoa(want) {
		m.group.t.Fatalf("seat %d counts %s, %v; want %d", m.config.Seat, got, err, want)
	}
}

// term returns the handle of the member's latest term as leader.
func (m *member) term() rsm.Term {
	term := <-m.counter.terms
	for len(m.counter.terms) > 0 {
		term = <-m.counter.terms
	}
	return term
}

func reconfigure(ctx context.Context, term rsm.Term, target rsm.Configuration) error {
	command, err := json.Marshal(target)
	if err != nil {
		return err
	}
	t, _ := term.(serviceTerm)
	call := t.r.calls.control(func(id core.CallID) core.Event {
		return &core.Propose{ID: id, Term: t.number, Configuration: &target, Command: &wire.Command{Service: uint32(counterID), Body: command}}
	})
	select {
	case <-call.done:
		return call.reply.Err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// counter is a service that counts its commands.
type counter struct {
	terms chan rsm.Term
	// stall, if set before a command is sent, makes "stall" wait for it.
	stall chan struct{}
	log   syncBuffer
}

var errRefused = rsm.NewError("test-refused", "refused")

func (*counter) Inspect([]byte) (rsm.Inspection, error) { return rsm.Inspection{}, nil }
func (*counter) QueryAccess([]byte) rsm.Access          { return rsm.Access{} }
func (*counter) Load(*rsm.View) error                   { return nil }

func (c *counter) Apply(tx *rsm.Tx, command []byte) ([]byte, error) {
	var target rsm.Configuration
	if json.Unmarshal(command, &target) == nil {
		return nil, tx.Reconfigure(target)
	}
	value, _ := tx.Get(nil)
	n, _ := strconv.Atoi(string(value))
	next := strconv.AppendInt(nil, int64(n+1), 10)
	tx.Set(nil, next)
	switch string(command) {
	case "refuse":
		return nil, rsm.Reject(errRefused)
	case "refuse at 50":
		if n == 50 {
			return nil, rsm.Reject(errRefused)
		}
	case "dawdle":
		time.Sleep(apply.SlowStep / 20)
	case "slow hook":
		tx.AfterCommit(func() { time.Sleep(apply.SlowStep) })
	case "panic":
		panic("the service is broken")
	case "stall":
		if c.stall != nil {
			<-c.stall
		}
	}
	return next, nil
}

func (*counter) Query(view *rsm.View, _ []byte) ([]byte, error) {
	if value, found := view.Get(nil); found {
		return value, nil
	}
	return []byte("0"), nil
}

func (c *counter) RunLeader(ctx context.Context, term rsm.Term) error {
	c.terms <- term
	<-ctx.Done()
	return nil
}

type syncBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *syncBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *syncBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}
