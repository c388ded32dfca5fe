package descriptors

import (
	"bytes"
	"errors"
	"io"
	"log/slog"
	"net"
	"strings"
	"syscall"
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
		accept := func(speaks bool) *Conn {
			conn, _ := l.Accept()
			t.Cleanup(func() { _ = conn.Close() })
			if speaks {
				_, _ = conn.Read(make([]byte, 1))
			}
			p, _ := conn.(*Conn)
			return p
		}
		peer, slow, began := accept(true), accept(true), time.Now()
		peer.Keep()
		open := 0
		var silent []*Conn
		for range 12 {
			silent = append(silent, accept(false))
		}
		for _, conn := range silent {
			if isOpen(conn) {
				open++
			}
		}
		if took := time.Since(began); open != 3 || !isOpen(slow) || took >= idleGrace {
			t.Fatalf("after %v, %d silent connections are open; the one that spoke is open: %v", took, open, isOpen(slow))
		}
		for range 20 {
			silent = append(silent, accept(true))
		}
		if took := time.Since(began); took > 7*idleGrace {
			t.Fatalf("connections that spoke and then fell silent held up the port for %v", took)
		}
		time.Sleep(provisionalLife)
		synctest.Wait()
		if !isOpen(peer) || isOpen(slow) || isOpen(silent[len(silent)-1]) {
			t.Fatal("the peer's connection, and no other, should have stayed open")
		}
		if strings.Count(log.String(), "the limit") != 1 {
			t.Fatalf("want one warning:\n%s", &log)
		}
	})
}

func TestReserveGrowsWithTheNodesAndLeavesClientsHalf(t *testing.T) {
	for _, test := range []struct{ limit, nodes, want int }{
		{256, 1, 128}, {256, 3, 128}, {1024, 0, 776}, {1024, 1, 776}, {4096, 3, 2200}, {1 << 20, 1, 1<<20 - 2640},
	} {
		if got := threshold(test.limit, test.nodes); got != test.want {
			t.Errorf("%+v: got %d", test, got)
		}
	}
}

func TestClientsAreClosedNewestFirstWhenNoDescriptorIsLeftAndPeersNever(t *testing.T) {
	l := Guard(pipeListener{}, slog.New(slog.DiscardHandler))
	var conns [3]*Conn
	for i := range conns {
		conn, _ := l.Accept()
		defer conn.Close()
		conns[i], _ = conn.(*Conn)
	}
	older, newer, peer := conns[0], conns[1], conns[2]
	peer.Keep()
	needing := func(conn net.Conn) error {
		_, err := Reclaiming(func() (int, error) {
			if isOpen(conn) {
				return 0, syscall.EMFILE
			}
			return 0, nil
		})
		return err
	}
	if err := needing(newer); err != nil || !isOpen(older) {
		t.Fatalf("got %v; the older client is open: %v", err, isOpen(older))
	}
	if err := needing(peer); !errors.Is(err, syscall.EMFILE) || isOpen(older) {
		t.Fatalf("got %v; the older client is open: %v", err, isOpen(older))
	}
}
