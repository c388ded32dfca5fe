package transport

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/internal/wire/rpc"
	"github.com/quorate/quorate/transport/auth"
)

// scriptedHost does what a command's body says, and otherwise returns the body.
type scriptedHost struct {
	stubHost
	// streamed and waiting count the commands that came on a stream, and those that are in "wait".
	streamed, waiting atomic.Int64
}

func (h *scriptedHost) Propose(ctx context.Context, command rsm.Command) ([]byte, error) {
	if method, _ := grpc.Method(ctx); method == rpc.Calls_ProposeMany_FullMethodName {
		h.streamed.Add(1)
	}
	if err := command.Allow(rsm.Inspection{Access: rsm.Access{Action: auth.WriteKey, Key: string(command.Body)}}); err != nil {
		return nil, rsm.NotApplied(err)
	}
	switch string(command.Body) {
	case "wait":
		h.waiting.Add(1)
		defer h.waiting.Add(-1)
		<-ctx.Done()
		return nil, rsm.OutcomeUnknown(ctx.Err())
	case "deadline":
		deadline, _ := ctx.Deadline()
		return []byte(time.Until(deadline).String()), nil
	case "panic":
		panic("as asked")
	case "exit":
		runtime.Goexit()
	case "reject":
		return nil, rsm.Reject(rsm.ErrInvalid)
	case "large":
		return make([]byte, rsm.MaxResultBytes), nil
	}
	return command.Body, nil
}

func say(ctx context.Context, conn *Conn, body string) (string, error) {
	result, err := conn.Propose(ctx, rsm.Command{Body: []byte(body)})
	return string(result), err
}

// openStream sends as many commands as make a connection share a stream.
func openStream(t *testing.T, conn *Conn) *Conn {
	t.Helper()
	for range commandsBeforeStream {
		if _, err := say(t.Context(), conn, ""); err != nil {
			t.Fatal(err)
		}
	}
	synctest.Wait()
	return conn
}

func TestCommandsThatShareAStreamEachGetTheirOwnOutcome(t *testing.T) {
	onPipes(t, func(t *testing.T, p *pipes) {
		host := &scriptedHost{}
		p.serve(serverAddress, host, Access{Authorize: func(_ context.Context, r auth.Request) error {
			if r.Key == "secret" {
				return errors.New("not that one")
			}
			return nil
		}})
		conn := openStream(t, p.connect(nil))
		var callers sync.WaitGroup
		for body, want := range map[string][]error{
			"secret": {auth.ErrDenied, rsm.ErrNotApplied}, "reject": {rsm.ErrInvalid, rsm.ErrNotApplied},
			"panic": {rsm.ErrInterrupted, rsm.ErrOutcomeUnknown}, "exit": {rsm.ErrInterrupted, rsm.ErrOutcomeUnknown},
		} {
			callers.Go(func() {
				if _, err := say(t.Context(), conn, body); !errors.Is(err, want[0]) || !errors.Is(err, want[1]) {
					t.Errorf("%s gave %v", body, err)
				}
			})
		}
		for i := range 200 { // Together they fill several messages, and some answers are large.
			callers.Go(func() {
				body := fmt.Sprint(i, strings.Repeat("x", 10*i))
				if got, err := say(t.Context(), conn, body); got != body || err != nil {
					t.Errorf("command %d gave %.10q, %v", i, got, err)
				}
			})
		}
		callers.Wait()
		if n := host.streamed.Load(); n != 204 {
			t.Errorf("%d commands came on the stream", n)
		}
	})
}

func TestRenewalsAndLargeCommandsOrAnswersStayOffTheStream(t *testing.T) {
	onPipes(t, func(t *testing.T, p *pipes) {
		host := &scriptedHost{}
		p.serve(serverAddress, host, Access{})
		conn := openStream(t, p.connect(nil))
		for _, command := range []rsm.Command{{Repeatable: true}, {Body: []byte("large")}, {}} {
			if _, err := conn.Propose(t.Context(), command); err != nil {
				t.Fatal(err)
			}
		}
		if _, err := say(t.Context(), openStream(t, conn), strings.Repeat("x", maxSharedBytes+1)); err != nil {
			t.Fatal(err)
		}
		// Those are the command with the large answer, and the last of openStream's.
		if n := host.streamed.Load(); n != 2 {
			t.Errorf("%d commands came on the stream", n)
		}
	})
}

func TestStreamedCommandHasItsCallersDeadlineAndCancellation(t *testing.T) {
	onPipes(t, func(t *testing.T, p *pipes) {
		host := &scriptedHost{}
		stop := p.serve(serverAddress, host, Access{})
		conn := openStream(t, p.connect(nil))
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if got, err := say(ctx, conn, "deadline"); got != "1m0s" {
			t.Errorf("the server had %s left: %v", got, err)
		}
		var callers sync.WaitGroup
		for ctx, want := range map[context.Context]error{ctx: context.Canceled, t.Context(): rsm.ErrInterrupted} {
			callers.Go(func() {
				if _, err := say(ctx, conn, "wait"); !errors.Is(err, want) || !errors.Is(err, rsm.ErrOutcomeUnknown) {
					t.Errorf("got %v; want %v, of unknown outcome", err, want)
				}
			})
		}
		synctest.Wait()
		cancel()
		synctest.Wait()
		if n := host.waiting.Load(); n != 1 {
			t.Errorf("%d commands wait at the server, after one of two was cancelled", n)
		}
		stop()
		callers.Wait()
		if !conn.commands.room.TryAcquire(maxConnBytes) {
			t.Error("a command has kept its room")
		}
	})
}

// stuckConn writes nothing from when pause is closed until resume is.
type stuckConn pausedConn

func (c stuckConn) Write(p []byte) (int, error) {
	select {
	case <-c.pause:
		<-c.resume
	default:
	}
	return c.Conn.Write(p)
}

func TestCommandThatTimesOutInTheStreamsQueueIsNeverSent(t *testing.T) {
	onPipes(t, func(t *testing.T, p *pipes) {
		host := &scriptedHost{}
		p.serve(serverAddress, host, Access{})
		network, pause, resume := p.network(nil), make(chan struct{}), make(chan struct{})
		conn, err := Network{Insecure: true, Dial: func(ctx context.Context, address string) (net.Conn, error) {
			socket, err := network.Dial(ctx, address)
			return stuckConn{socket, pause, resume}, err
		}}.Connect(t.Context(), serverAddress)
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		openStream(t, conn)
		close(pause)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		var callers sync.WaitGroup
		var unknown, unsent atomic.Int64
		for range 100 {
			callers.Go(func() {
				if _, err := conn.Propose(ctx, rsm.Command{Body: make([]byte, maxSharedBytes)}); errors.Is(err, rsm.ErrNotApplied) {
					unsent.Add(1)
				} else if errors.Is(err, rsm.ErrOutcomeUnknown) {
					unknown.Add(1)
				}
			})
		}
		callers.Wait()
		close(resume)
		synctest.Wait()
		if unsent.Load() == 0 || unsent.Load()+unknown.Load() != 100 || host.streamed.Load() != unknown.Load() {
			t.Errorf("%d commands were not applied and %d of unknown outcome, and %d arrived", unsent.Load(), unknown.Load(), host.streamed.Load())
		}
		if !conn.commands.room.TryAcquire(maxConnBytes) {
			t.Error("a command has kept its room")
		}
	})
}

// unaryServer is like a server of protocol 1, in that it has no ProposeMany.
type unaryServer struct{ rpc.UnimplementedCallsServer }

func (unaryServer) Propose(_ context.Context, r *wire.ProposeRequest) (*wire.Answer, error) {
	return answer(r.GetCommand().GetBody(), nil), nil
}

func TestServerWithoutTheStreamGetsACallForEachCommand(t *testing.T) {
	onPipes(t, func(t *testing.T, p *pipes) {
		server, listener := grpc.NewServer(), p.listen(serverAddress)
		rpc.RegisterCallsServer(server, unaryServer{})
		go func() { _ = server.Serve(listener) }()
		defer server.Stop()
		if got, err := say(t.Context(), openStream(t, p.connect(nil)), "hello"); got != "hello" {
			t.Errorf("got %q, %v", got, err)
		}
	})
}

func TestStreamOfCommandsIsLimited(t *testing.T) {
	onPipes(t, func(t *testing.T, p *pipes) {
		host := &scriptedHost{}
		p.serve(serverAddress, host, Access{})
		open := func(conn *Conn) (rpc.Calls_ProposeManyClient, error) {
			stream, err := conn.calls.ProposeMany(t.Context())
			if err == nil {
				_, err = stream.Recv()
			}
			return stream, err
		}
		many := func(n int, body []byte) (m *wire.Proposals) {
			for m = (&wire.Proposals{}); len(m.GetRequests()) < n; {
				m.Requests = append(m.Requests, &wire.ProposeRequest{Command: &wire.Command{Body: body}})
			}
			return m
		}
		conn := p.connect(nil)
		stream, err := open(conn)
		if err = errors.Join(err, stream.Send(many(maxConnCommands+10, []byte("wait")))); err != nil {
			t.Fatal(err)
		}
		synctest.Wait()
		if n := host.waiting.Load(); n != maxConnCommands {
			t.Errorf("%d commands of one stream are under way", n)
		}
		if _, err := open(conn); err == nil {
			t.Error("a connection got a second stream")
		}

		stream, err = open(p.connect(nil))
		if err = errors.Join(err, stream.Send(many(1, bytes.Repeat([]byte("x"), maxProposalsBytes)))); err != nil {
			t.Fatal(err)
		}
		if _, err := stream.Recv(); err == nil || !strings.Contains(err.Error(), "the limit is") {
			t.Errorf("an oversized message gave %v", err)
		}
	})
}
