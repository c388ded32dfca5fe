package transport

import (
	"bytes"
	"context"
	"net"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"weak"

	"google.golang.org/grpc/test/bufconn"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// copyingHost answers each query with a new copy of its value.
type copyingHost struct {
	Host
	value []byte

	mu     sync.Mutex
	copies []weak.Pointer[byte]
}

func (h *copyingHost) Query(context.Context, rsm.Query) ([]byte, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	value := bytes.Clone(h.value)
	h.copies = append(h.copies, weak.Make(&value[0]))
	return value, nil
}

func (*copyingHost) Services() rsm.Services { return nil }

func (h *copyingHost) held() (bytes int) {
	runtime.GC()
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, p := range h.copies {
		if p.Value() != nil {
			bytes += len(h.value)
		}
	}
	return bytes
}

func TestAnswersThatAreNotReadTakeBoundedMemoryAndTheNextWaitsItsTurn(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		host, listener := &copyingHost{value: bytes.Repeat([]byte("abc"), 1<<20)}, bufconn.Listen(1<<20)
		server := NewServer(listener, host, Access{})
		go func() { _ = server.Serve() }()
		defer server.Close()
		network := Network{Insecure: true, Dial: func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }}
		conn, err := network.Connect(t.Context(), "127.0.0.1:7400")
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()

		unread, giveUp := context.WithCancel(t.Context())
		defer giveUp()
		for range 30 {
			if _, err := conn.calls.Query(unread, &wire.ReadRequest{}); err != nil {
				t.Fatal(err)
			}
		}
		synctest.Wait()
		if held := host.held(); held > maxAnswerBacklog || held < maxAnswerBacklog/2 {
			t.Errorf("the server holds %d MiB of answers, and its bound is %d", held>>20, maxAnswerBacklog>>20)
		}

		var reader sync.WaitGroup
		reader.Go(func() {
			if got, err := conn.Query(t.Context(), rsm.Query{}); !bytes.Equal(got, host.value) {
				t.Errorf("the answer that waited has %d of %d bytes: %v", len(got), len(host.value), err)
			}
		})
		synctest.Wait()
		giveUp()
		reader.Wait()
	})
}
