package transport

import (
	"bytes"
	"context"
	"errors"
	"iter"
	"net"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/quorate/quorate/internal/quota"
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
		callers.Go(func() {
			if _, err := late.Propose(t.Context(), rsm.Command{Repeatable: true}); err != nil {
				t.Errorf("a renewal at a full server gave %v", err)
			}
		})
		synctest.Wait()
		if n := arrived.Load(); n != maxServerBytes/size+1 {
			t.Errorf("%d commands reached the node, want %d and a renewal", n, maxServerBytes/size)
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
		if held := len(copies) * len(value); held > quota.ShareBytes || held < quota.ShareBytes/2 {
			t.Errorf("the server holds %d MiB of answers, and its bound is %d", held>>20, quota.ShareBytes>>20)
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

// These callers read nothing, like a frozen process. A client of v0.1.0 does the same for a watch
// whose loop has stalled.
func TestConnectionsThatStopReadingAreClosedOnceOthersWait(t *testing.T) {
	for _, test := range []struct {
		name        string
		stalled     int
		wait, limit time.Duration
	}{
		{"a few hold up nobody", 3, 0, longStall + time.Second},
		{"many fill the pool", 20, shortStall + stallCheck, longStall + 2*time.Second},
	} {
		t.Run(test.name, func(t *testing.T) {
			onPipes(t, func(t *testing.T, p *pipes) {
				value := make([]byte, rsm.MaxAnswerBytes-pieceBytes)
				p.serve(serverAddress, stubHost{query: func(rsm.Query) ([]byte, error) { return value, nil }}, Access{})
				var stalled []*Conn
				for range test.stalled {
					conn := p.connect(nil)
					for range 6 {
						if _, err := conn.calls.Query(t.Context(), &wire.ReadRequest{}); err != nil {
							t.Fatal(err)
						}
					}
					synctest.Wait()
					stalled = append(stalled, conn)
				}
				began := time.Now()
				if _, err := p.connect(nil).Query(t.Context(), rsm.Query{}); err != nil || time.Since(began) > test.wait {
					t.Fatalf("another caller's query gave %v after %v", err, time.Since(began))
				}
				time.Sleep(test.limit)
				if _, err := stalled[0].Status(t.Context(), ""); !errors.Is(err, rsm.ErrInterrupted) {
					t.Fatalf("a stalled connection is still open: %v", err)
				}
			})
		})
	}
}

func TestResultIsDroppedOnlyWhenTooManyAreUnsent(t *testing.T) {
	t.Run("calls", func(t *testing.T) { testDroppedResults(t, false) })
	t.Run("a stream", func(t *testing.T) { testDroppedResults(t, true) })
}

func testDroppedResults(t *testing.T, shared bool) {
	onPipes(t, func(t *testing.T, p *pipes) {
		finish := make(chan struct{})
		p.serve(serverAddress, stubHost{result: make([]byte, rsm.MaxResultBytes), propose: func(context.Context, rsm.Command) error {
			<-finish
			return nil
		}}, Access{})
		network := p.network(nil)
		resume := make(chan struct{})
		conn, err := Network{Insecure: true, Dial: func(ctx context.Context, address string) (net.Conn, error) {
			socket, err := network.Dial(ctx, address)
			return pausedConn{socket, finish, resume}, err
		}}.Connect(t.Context(), serverAddress)
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		for i := 0; shared && i < commandsBeforeStream; i++ {
			conn.noteAnswer(nil)
		}
		synctest.Wait()
		var callers sync.WaitGroup
		var sent atomic.Int64
		for range 100 {
			callers.Go(func() {
				if _, err := conn.Propose(t.Context(), rsm.Command{}); err == nil {
					sent.Add(1)
				} else if !errors.Is(err, rsm.ErrOverloaded) || !errors.Is(err, rsm.ErrOutcomeUnknown) {
					t.Error(err)
				}
			})
		}
		synctest.Wait()
		close(finish)
		synctest.Wait()
		close(resume)
		callers.Wait()
		if n := sent.Load(); n < quota.PoolBytes>>20-1 || n > 90 {
			t.Errorf("the server kept %d results of 1 MiB", n)
		}
	})
}

// pausedConn reads nothing from when pause is closed until resume is.
type pausedConn struct {
	net.Conn
	pause, resume chan struct{}
}

func (c pausedConn) Read(p []byte) (int, error) {
	select {
	case <-c.pause:
		<-c.resume
	default:
	}
	return c.Conn.Read(p)
}

func TestSlowQueriesOfAMachineHoldUpNoOtherRead(t *testing.T) {
	onPipes(t, func(t *testing.T, p *pipes) {
		p.serve(serverAddress, stubHost{query: func(q rsm.Query) ([]byte, error) {
			if q.Service == rsm.Machine {
				time.Sleep(time.Second)
			}
			return nil, nil
		}}, Access{})
		conn := p.connect(nil)
		var queries sync.WaitGroup
		defer queries.Wait()
		for range maxConnReads + 1 {
			queries.Go(func() { _, _ = conn.Query(t.Context(), rsm.Query{Service: rsm.Machine}) })
		}
		synctest.Wait()
		began := time.Now()
		if _, err := conn.Query(t.Context(), rsm.Query{Service: rsm.KV}); err != nil || time.Since(began) > 0 {
			t.Errorf("a read of keys took %v: %v", time.Since(began), err)
		}
	})
}
