package transport

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/quorate/quorate/internal/wire"
)

// keepSpares makes a process keep the connections of a join, and returns its network.
func (n *process) keepSpares(t *testing.T) Network {
	n.mesh.Network.Spares = new(Spares)
	t.Cleanup(n.mesh.Network.Spares.Close)
	return n.mesh.Network
}

func TestAProbeAJoinAndAStreamShareAConnectionOnlyWhileItIsFresh(t *testing.T) {
	for pause, want := range map[time.Duration]int{0: 2, spareLife + 1: 4} {
		onPipes(t, func(t *testing.T, p *pipes) {
			member, newcomer := p.start(1, "a"), p.start(2, "b")
			network := newcomer.keepSpares(t)
			_, probeErr := network.Probe(t.Context(), "a:7400", &wire.Standing{})
			time.Sleep(pause)
			_, joinErr := network.Join(t.Context(), "a:7400", &wire.JoinRequest{})
			time.Sleep(pause)
			newcomer.send(1, "a", "x")
			member.expect(t, "x from 2")
			// One of the connections is for data.
			if err := errors.Join(probeErr, joinErr); err != nil || p.dialCount() != want {
				t.Errorf("with pauses of %v: %d connections, want %d; %v", pause, p.dialCount(), want, err)
			}
		})
	}
}

// joiner is a process that has no seat until seated is closed.
type joiner struct {
	*process
	seated chan struct{}
}

func (j joiner) Probe(*wire.Standing) *wire.Standing {
	return &wire.Standing{Nonce: j.mesh.Self.GetNonce()}
}
func (joiner) Mesh() *Mesh { return nil }

func (j joiner) AwaitMesh(ctx context.Context) *Mesh {
	select {
	case <-j.seated:
		return j.mesh
	case <-ctx.Done():
		return nil
	}
}

// Seat 2 is the lost disk of the member that comes back on seat 3, at the same address.
func TestOnlyANewSeatsStreamTakesTheDialBackAndWaitsForItsProcess(t *testing.T) {
	onPipes(t, func(t *testing.T, p *pipes) {
		leader, newcomer := p.start(1, "a"), joiner{p.start(3, "elsewhere"), make(chan struct{})}
		p.serve("b:7400", newcomer, Access{})
		network, roster := leader.keepSpares(t), []*wire.Server{{Seat: 2, Address: "b:7400"}, {Seat: 3, Address: "b:7400"}}
		leader.mesh.SetRoster(roster[:1])
		if _, err := network.DialBack(t.Context(), "b:7400"); err != nil {
			t.Fatal(err)
		}
		leader.mesh.SendData(2, raftFrame("x"))
		leader.expect(t, "2 unreachable, gone true")

		before := p.dialCount()
		leader.mesh.SetRoster(roster)
		time.AfterFunc(testTimeout/10, func() { close(newcomer.seated) })
		if data := leader.mesh.awaitData(t.Context(), 3); data == nil || p.dialCount() != before {
			t.Errorf("the stream is %v, after %d more connections", data, p.dialCount()-before)
		}
	})
}

// endless is a state that never ends.
type endless struct{}

func (endless) WriteTo(to io.Writer) (_ int64, err error) {
	for ; err == nil; time.Sleep(time.Millisecond) {
		_, err = to.Write([]byte("state"))
	}
	return 0, err
}

func TestASnapshotUsesTheConnectionForDataAndLeavesItOpenWhenAbandoned(t *testing.T) {
	onPipes(t, func(t *testing.T, p *pipes) {
		a, b := p.start(1, "a"), p.start(2, "b")
		a.send(2, "b", "x")
		b.expect(t, "x from 1")
		before := p.dialCount()

		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		defer cancel()
		if err := a.mesh.SendSnapshot(ctx, 2, []byte("abandoned"), endless{}); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("the abandoned snapshot gave %v", err)
		}
		b.drain()
		if err := a.mesh.SendSnapshot(t.Context(), 2, []byte("next"), strings.NewReader("state")); err != nil || p.dialCount() != before {
			t.Errorf("the next gave %v, after %d more connections", err, p.dialCount()-before)
		}
		a.expect(t)
	})
}

// Go's HTTP/2 server, like a service mesh's proxy, closes a connection that acknowledges settings twice.
func TestAConnectionThatDoesNotWaitForSettingsSpeaksValidHTTP2(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/grpc")
		w.Header().Set(http.TrailerPrefix+"Grpc-Status", "0")
		_, _ = w.Write(make([]byte, 5)) // An empty message.
	}))
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Start()
	defer server.Close()

	conn, _, err := Network{}.probe(t.Context(), server.Listener.Addr().String(), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if _, err := conn.peer.Probe(t.Context(), nil); err != nil { // It follows the real acknowledgement.
		t.Fatal(err)
	}
}
