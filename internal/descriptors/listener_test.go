package descriptors

import (
	"bytes"
	"errors"
	"io"
	"log/slog"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/quorate/quorate/internal/bubble"
)

// pipeListener makes a new connection for each Accept.
type pipeListener struct{ net.Listener }

func (pipeListener) Addr() net.Addr { return &net.TCPAddr{} }

func (pipeListener) Accept() (net.Conn, error) {
	near, far := net.Pipe()
	go func() { _, _ = far.Write([]byte("x")) }()
	return near, nil
}

func isOpen(conn net.Conn) bool { return !errors.Is(conn.SetDeadline(time.Time{}), io.ErrClosedPipe) }

func TestFewConnectionsAreOpenDuringAShortageAndAPeersStays(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		var log bytes.Buffer
		l := Guard(pipeListener{}, slog.New(slog.NewTextHandler(&log, nil)))
		l.shortage, l.slots = func() error { return errors.New("the limit") }, func() int { return 4 }
		accept := func(speaks bool) *Provisional {
			conn, _ := l.Accept()
			t.Cleanup(func() { _ = conn.Close() })
			if speaks {
				_, _ = conn.Read(make([]byte, 1))
			}
			p, _ := conn.(*Provisional)
			return p
		}
		peer, slow, began := accept(true), accept(true), time.Now()
		peer.Keep()
		open := 0
		var silent []*Provisional
		for range 100 {
			silent = append(silent, accept(false))
		}
		for _, conn := range silent {
			if isOpen(conn) {
				open++
			}
		}
		if took := time.Since(began); open != 3 || !isOpen(slow) || took >= spokenGrace {
			t.Fatalf("after %v, %d silent connections are open; the one that spoke is open: %v", took, open, isOpen(slow))
		}
		time.Sleep(provisionalLife)
		synctest.Wait()
		if !isOpen(peer) || isOpen(slow) || isOpen(silent[99]) {
			t.Fatal("the peer's connection, and no other, should have stayed open")
		}
		if strings.Count(log.String(), "the limit") != 1 {
			t.Fatalf("want one warning:\n%s", &log)
		}
	})
}

func TestReserveGrowsWithTheNodesAndLeavesClientsHalf(t *testing.T) {
	for _, test := range []struct{ limit, nodes, want int }{
		{256, 1, 128}, {256, 3, 128}, {1024, 0, 768}, {1024, 1, 768}, {4096, 3, 2176}, {1 << 20, 1, 1<<20 - 2640},
	} {
		if got := threshold(test.limit, test.nodes); got != test.want {
			t.Errorf("%+v: got %d", test, got)
		}
	}
}
