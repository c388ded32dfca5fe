package transport

import (
	"bytes"
	"context"
	"errors"
	"iter"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

func TestWatchesAreLimitedForEachConnection(t *testing.T) {
	onPipes(t, func(t *testing.T, p *pipes) {
		p.serve(serverAddress, stubHost{}, Access{})
		watch := func(conn *Conn) (stop func(), err error) {
			next, stop := iter.Pull2(conn.Watch(t.Context(), rsm.Watch{}))
			t.Cleanup(stop)
			_, err, _ = next()
			return stop, err
		}
		conn, stop := p.connect(nil), func() {}
		for i := range maxWatches {
			var err error
			if stop, err = watch(conn); err != nil {
				t.Fatalf("watch %d: %v", i, err)
			}
		}
		if _, err := watch(conn); !errors.Is(err, rsm.ErrLimit) {
			t.Errorf("a watch past the limit gave %v", err)
		}
		if _, err := watch(p.connect(nil)); err != nil {
			t.Errorf("a watch on another connection gave %v", err)
		}
		stop()
		synctest.Wait()
		if _, err := watch(conn); err != nil {
			t.Errorf("a watch after one had ended gave %v", err)
		}
	})
}

func TestCommandsWaitAtAFullConnectionAndAreRefusedByAFullServer(t *testing.T) {
	onPipes(t, func(t *testing.T, p *pipes) {
		var arrived atomic.Int64
		finish := make(chan struct{})
		p.serve(serverAddress, stubHost{propose: func(context.Context, rsm.Command) error {
			arrived.Add(1)
			<-finish
			return nil
		}}, Access{})
		const size = 2 << 20
		propose := func(conn *Conn, timeout time.Duration) error {
			ctx, cancel := context.WithTimeout(t.Context(), timeout)
			defer cancel()
			_, err := conn.Propose(ctx, rsm.Command{Body: make([]byte, size-callWeight)})
			return err
		}
		wantOverload := func(err error, words string) {
			if !errors.Is(err, rsm.ErrOverloaded) || !errors.Is(err, rsm.ErrNotApplied) || !strings.Contains(err.Error(), words) {
				t.Errorf("got %v; want %q, and not applied", err, words)
			}
		}
		var callers sync.WaitGroup
		for range maxServerBytes / maxConnBytes {
			conn := p.connect(nil)
			for range maxConnBytes / size {
				callers.Go(func() {
					if err := propose(conn, time.Minute); err != nil {
						t.Error(err)
					}
				})
			}
			synctest.Wait()
			wantOverload(propose(conn, time.Second), "the connection is overloaded")
			if _, err := conn.Query(t.Context(), rsm.Query{}); err != nil {
				t.Errorf("a read beside the writes gave %v", err)
			}
		}
		late := p.connect(nil)
		wantOverload(propose(late, time.Second), "the server is overloaded")
		if n := arrived.Load(); n != maxServerBytes/size {
			t.Errorf("%d commands reached the node, want %d", n, maxServerBytes/size)
		}
		close(finish)
		callers.Wait()
		if err := propose(late, time.Second); err != nil {
			t.Errorf("a command after the others had ended gave %v", err)
		}
	})
}

func TestAnswersThatAreNotReadTakeBoundedMemoryAndTheNextWaitsItsTurn(t *testing.T) {
	onPipes(t, func(t *testing.T, p *pipes) {
		var (
			value  = bytes.Repeat([]byte("abc"), 1<<20)
			mu     sync.Mutex
			copies []weak.Pointer[byte]
		)
		p.serve(serverAddress, stubHost{query: func(rsm.Query) ([]byte, error) {
			mu.Lock()
			defer mu.Unlock()
			answer := bytes.Clone(value)
			copies = append(copies, weak.Make(&answer[0]))
			return answer, nil
		}}, Access{})
		conn := p.connect(nil)

		unread, giveUp := context.WithCancel(t.Context())
		defer giveUp()
		for range 30 {
			if _, err := conn.calls.Query(unread, &wire.ReadRequest{}); err != nil {
				t.Fatal(err)
			}
		}
		synctest.Wait()
		runtime.GC()
		mu.Lock()
		copies = slices.DeleteFunc(copies, func(p weak.Pointer[byte]) bool { return p.Value() == nil })
		if held := len(copies) * len(value); held > maxAnswerBacklog || held < maxAnswerBacklog/2 {
			t.Errorf("the server holds %d MiB of answers, and its bound is %d", held>>20, maxAnswerBacklog>>20)
		}
		mu.Unlock()

		var reader sync.WaitGroup
		reader.Go(func() {
			if got, err := conn.Query(t.Context(), rsm.Query{}); !bytes.Equal(got, value) {
				t.Errorf("the answer that waited has %d of %d bytes: %v", len(got), len(value), err)
			}
		})
		synctest.Wait()
		giveUp()
		reader.Wait()
	})
}
