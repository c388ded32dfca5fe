package transport

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

const testTimeout = time.Second // The election timeout.

// process is a mesh and its server, with a receiver that records what it is told.
type process struct {
	stubHost
	mesh *Mesh
	stop func()

	removed atomic.Uint64 // The seat that has a tombstone, if any.
	blocked atomic.Bool   // Makes Receive block.

	mu     sync.Mutex
	events []string
}

var nonces atomic.Uint64

// start runs a new process on a seat. Its address is host:7400.
func (p *pipes) start(seat uint64, host string, edits ...func(*wire.Hello)) *process {
	self := helloFrom(seat)
	self.Address, self.Nonce = host+":7400", nonces.Add(1)
	for _, edit := range edits {
		edit(self)
	}
	n := &process{}
	n.mesh = NewMesh(MeshConfig{
		Network: p.network(nil), Self: self, ElectionTimeout: testTimeout, Logger: slog.New(slog.DiscardHandler), Receiver: n,
		Tombstone: func(seat rsm.Seat) *wire.Tombstone {
			if uint64(seat) == n.removed.Load() && seat != 0 {
				return &wire.Tombstone{Seat: uint64(seat)}
			}
			return nil
		},
		Evicted: func(tombstone *wire.Tombstone, err error) {
			n.record("evicted: tombstone %d, clone %t", tombstone.GetSeat(), errors.Is(err, ErrClone))
		},
	})
	stopServer := p.serve(self.GetAddress(), n, Access{})
	n.stop = func() { stopServer(); n.mesh.Close() }
	p.t.Cleanup(n.stop)
	return n
}

func (n *process) Mesh() *Mesh { return n.mesh }

func (n *process) Probe(*wire.Standing) *wire.Standing {
	return &wire.Standing{Cluster: n.mesh.Self.GetCluster(), Seat: n.mesh.Self.GetSeat(), Nonce: n.mesh.Self.GetNonce()}
}

func (n *process) Receive(ctx context.Context, from rsm.Seat, frames []*wire.Frame) error {
	if n.blocked.Load() {
		<-ctx.Done()
		return ctx.Err()
	}
	for _, frame := range frames {
		n.record("%s from %d", frame.GetRaft(), from)
	}
	return nil
}

func (n *process) ReceiveSnapshot(_ context.Context, from rsm.Seat, message []byte, state io.Reader) error {
	data, err := io.ReadAll(state)
	n.record("%s from %d with %x", message, from, sha256.Sum256(data))
	if string(message) == "bad" {
		return rsm.ErrInvalid
	}
	return err
}

func (n *process) Unreachable(seat rsm.Seat, gone bool) {
	n.record("%d unreachable, gone %t", seat, gone)
}

func (n *process) record(format string, args ...any) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.events = append(n.events, fmt.Sprintf(format, args...))
}

// send sets a seat's address in the roster, and sends it a frame.
func (n *process) send(to uint64, host, body string) {
	n.mesh.SetRoster([]*wire.Server{{Seat: to, Address: host + ":7400"}})
	n.mesh.Send(rsm.Seat(to), raftFrame(body))
}

// drain waits for reconnections to settle. It returns the events since its last call, each once, in
// the order in which they first happened.
func (n *process) drain() []string {
	time.Sleep(testTimeout / 2)
	synctest.Wait()
	n.mu.Lock()
	defer n.mu.Unlock()
	events := distinct(n.events...)
	n.events = nil
	return events
}

func (n *process) expect(t *testing.T, want ...string) {
	t.Helper()
	if got := n.drain(); !slices.Equal(got, want) {
		t.Errorf("seat %d at %s saw %q, want %q", n.mesh.Self.GetSeat(), n.mesh.Self.GetAddress(), got, want)
	}
}

func TestFramesArriveInOrderAndTheHandshakeGivesTheWayBack(t *testing.T) {
	onPipes(t, func(t *testing.T, p *pipes) {
		a, b := p.start(1, "a"), p.start(2, "b")
		a.send(2, "b", "x")
		a.send(2, "b", "y")
		b.expect(t, "x from 1", "y from 1")
		b.mesh.Send(1, raftFrame("z"))
		a.expect(t, "z from 2")

		time.Sleep(time.Minute)
		if a.expect(t); p.dialCount() != 4 {
			t.Errorf("%d dials; two idle streams each way should stay open", p.dialCount())
		}
	})
}

func TestRefusedCallerDeliversNothing(t *testing.T) {
	for name, test := range map[string]struct {
		edit func(*wire.Hello)
		to   uint64
		want []string
	}{
		"another epoch": {func(h *wire.Hello) { h.Cluster.Epoch.Number++ }, 1, []string{"1 unreachable, gone false"}},
		"no protocol":   {func(h *wire.Hello) { h.Protocol = 0 }, 1, []string{"1 unreachable, gone false"}},
		"wrong seat":    {func(*wire.Hello) {}, 3, []string{"3 unreachable, gone true"}},
		"removed": {
			func(h *wire.Hello) { h.Seat = removedSeat }, 1,
			[]string{"evicted: tombstone 9, clone false", "1 unreachable, gone false"},
		},
		// Seat numbers mean nothing across clusters, so this caller must not be evicted.
		"another cluster, on a removed seat": {
			func(h *wire.Hello) { h.Seat, h.Cluster.Id = removedSeat, []byte("theirs") }, 1, []string{"1 unreachable, gone false"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			onPipes(t, func(t *testing.T, p *pipes) {
				callee, caller := p.start(1, "a"), p.start(2, "b", test.edit)
				callee.removed.Store(removedSeat)
				caller.send(test.to, "a", "x")
				caller.expect(t, test.want...)
				callee.expect(t)
			})
		})
	}
}

func TestNewerProtocolIsAdmittedForARollingUpgrade(t *testing.T) {
	onPipes(t, func(t *testing.T, p *pipes) {
		a := p.start(1, "a")
		p.start(2, "b", func(h *wire.Hello) { h.Protocol++ }).send(1, "a", "x")
		a.expect(t, "x from 2")
	})
}

func TestRemovalEndsAnOpenStream(t *testing.T) {
	onPipes(t, func(t *testing.T, p *pipes) {
		a, b := p.start(1, "a"), p.start(2, "b")
		b.send(1, "a", "before")
		a.expect(t, "before from 2")
		a.removed.Store(2)
		a.mesh.SetRoster(nil)
		synctest.Wait()
		b.send(1, "a", "after")
		b.expect(t, "evicted: tombstone 2, clone false", "1 unreachable, gone false")
		a.expect(t)
	})
}

func TestCloneIsRefusedOnlyWhileTheOriginalAnswers(t *testing.T) {
	onPipes(t, func(t *testing.T, p *pipes) {
		a, original, clone := p.start(1, "a"), p.start(2, "b"), p.start(2, "copy")
		a.mesh.SetRoster([]*wire.Server{{Seat: 2, Address: "b:7400"}})
		// The clone calls first, and still loses to the process at the roster's address.
		clone.send(1, "a", "clone")
		clone.expect(t, "evicted: tombstone 0, clone true", "1 unreachable, gone false")
		original.send(1, "a", "original")
		a.expect(t, "original from 2")

		original.stop()
		clone.send(1, "a", "moved")
		a.expect(t, "2 unreachable, gone true", "moved from 2")
	})
}

// interruptedStream is an inbound stream that calls a function while its first reply is being sent.
type interruptedStream struct {
	inbound
	ctx       context.Context //nolint:containedctx // A stream has one.
	meanwhile func()
	replies   []*wire.Reply
}

func (s *interruptedStream) Context() context.Context { return s.ctx }

func (s *interruptedStream) Recv() (*wire.Parcel, error) { return nil, io.EOF }

func (s *interruptedStream) Send(reply *wire.Reply) error {
	if s.replies = append(s.replies, reply); len(s.replies) == 1 {
		s.meanwhile()
	}
	return nil
}

func TestLateHandshakeOfAnEarlierProcessEndsAStreamThatIsStillOpening(t *testing.T) {
	onPipes(t, func(t *testing.T, p *pipes) {
		a, earlier, later := p.start(1, "a"), p.start(2, "old"), p.start(2, "new")
		earlier.stop()
		later.stop()
		stream := &interruptedStream{ctx: t.Context(), meanwhile: func() { a.mesh.remember(earlier.mesh.hello(1), "") }}
		if err := a.mesh.accept(stream, controlStream, later.mesh.hello(1)); err != nil {
			t.Fatal(err)
		}
		if err := rsm.DecodeError(stream.replies[1].GetRefusal()); err.Error() != errSeatTaken.Error() {
			t.Errorf("the stream ended with %q, want %q", err, errSeatTaken)
		}
	})
}

func TestLinkReportsAStoppedProcessAndReconnectsForTheNextFrame(t *testing.T) {
	onPipes(t, func(t *testing.T, p *pipes) {
		a, b := p.start(1, "a"), p.start(2, "b")
		a.send(2, "b", "x")
		b.expect(t, "x from 1")
		b.stop()
		a.expect(t, "2 unreachable, gone false", "2 unreachable, gone true")

		dials := p.dialCount()
		if time.Sleep(time.Minute); p.dialCount() != dials {
			t.Errorf("%d dials with nothing to send", p.dialCount()-dials)
		}
		a.send(2, "b", "lost")
		a.expect(t, "2 unreachable, gone true")

		b = p.start(2, "b")
		a.send(2, "b", "y")
		b.expect(t, "y from 1")
	})
}

func TestLinkBacksOffFromARefusingAddress(t *testing.T) {
	onPipes(t, func(t *testing.T, p *pipes) {
		a := p.start(1, "a")
		for range 1000 {
			a.send(2, "b", "x")
			time.Sleep(testTimeout / 100)
		}
		if n := p.dialCount(); n < 40 || n > 50 {
			t.Errorf("%d dials in ten election timeouts; want about four in each", n)
		}
	})
}

func TestHungAddressIsGivenUpAtOnceForANewOneAndOtherwiseAfterThreeTimeouts(t *testing.T) {
	onPipes(t, func(t *testing.T, p *pipes) {
		a, b := p.start(1, "a"), p.start(2, "b")
		p.listen("hung:7400") // Nothing accepts.
		a.send(2, "hung", "x")
		a.send(3, "hung", "y")
		a.expect(t)
		a.mesh.SetRoster([]*wire.Server{{Seat: 2, Address: "b:7400"}})
		b.expect(t, "x from 1")
		time.Sleep(testTimeout)
		a.expect(t)
		a.expect(t, "3 unreachable, gone false")
	})
}

func TestSendReportsAFullQueueAndDoesNotBlock(t *testing.T) {
	onPipes(t, func(t *testing.T, p *pipes) {
		a, b, c := p.start(1, "a"), p.start(2, "b"), p.start(3, "c")
		b.blocked.Store(true)
		a.send(2, "b", "")
		began, large, sent := time.Now(), raftFrame(strings.Repeat("x", 1<<20)), 0
		for ; a.mesh.Send(2, large); sent += 1 << 20 {
			if synctest.Wait(); sent > maxQueuedBytes+2*requestWindow {
				t.Fatalf("%d MiB were accepted for a seat that does not read", sent>>20)
			}
		}
		if sent < maxQueuedBytes || time.Since(began) > 0 {
			t.Errorf("the queue was full after %d MiB and %v", sent>>20, time.Since(began))
		}
		a.send(3, "c", "x")
		c.expect(t, "x from 1")
	})
}

func TestSnapshotArrivesWholeAndItsSenderLearnsTheResult(t *testing.T) {
	onPipes(t, func(t *testing.T, p *pipes) {
		a, b := p.start(1, "a"), p.start(2, "b")
		a.mesh.SetRoster([]*wire.Server{{Seat: 2, Address: "b:7400"}})
		state := bytes.Repeat([]byte("abc"), parcelBytes+1)
		for message, want := range map[string]error{"good": nil, "bad": rsm.ErrInvalid} {
			if err := a.mesh.SendSnapshot(t.Context(), 2, []byte(message), bytes.NewReader(state)); !errors.Is(err, want) {
				t.Errorf("the %s snapshot gave %v", message, err)
			}
			b.expect(t, fmt.Sprintf("%s from 1 with %x", message, sha256.Sum256(state)))
		}
	})
}

func TestDataHoldsUpNoOtherFrameAndSharesTheStreamOfAnOldPeer(t *testing.T) {
	onPipes(t, func(t *testing.T, p *pipes) {
		a, b := p.start(1, "a"), p.start(2, "b")
		old := p.start(3, "c", func(h *wire.Hello) { h.Protocol = 1 })
		a.send(2, "b", "x")
		a.send(3, "c", "x")
		b.expect(t, "x from 1")
		old.expect(t, "x from 1")
		for seat, n := range map[rsm.Seat]*process{2: b, 3: old} {
			n.blocked.Store(true)
			a.mesh.SendData(seat, raftFrame("data"))
			n.expect(t)
			n.blocked.Store(false)
			a.mesh.Send(seat, raftFrame("heartbeat"))
		}
		b.expect(t, "heartbeat from 1")
		old.expect(t)
	})
}
