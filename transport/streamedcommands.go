package transport

import (
	"context"
	"errors"
	"io"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/internal/wire/rpc"
	"github.com/quorate/quorate/transport/auth"
)

// streamedCommands is the server's end of a [sharedStream]. Each command has a goroutine and a context of its
// own, and takes the same path as one that has a call of its own.
type streamedCommands struct {
	handlers
	stream rpc.Calls_ProposeManyServer
	// room counts the commands whose answers gRPC has yet to take. A client's lane keeps it from running out.
	// A caller that sends more, or does not read, is not read from either.
	room *semaphore.Weighted
	// sending is held by the one goroutine that may send.
	sending *semaphore.Weighted
	workers *workers

	mu      sync.Mutex // Guards what follows.
	cancels map[uint64]context.CancelFunc
	// unsent has the small answers for the next message. Whoever adds the first sends them all.
	unsent []*wire.Answer
}

func (h handlers) ProposeMany(stream rpc.Calls_ProposeManyServer) error {
	streaming := &connOf(stream.Context()).streaming
	if streaming.Swap(true) {
		return status.Error(codes.AlreadyExists, "a connection is limited to one stream of commands")
	}
	defer streaming.Store(false)
	s := &streamedCommands{
		handlers: h, stream: stream, cancels: map[uint64]context.CancelFunc{},
		room: semaphore.NewWeighted(maxConnCommands), sending: semaphore.NewWeighted(1), workers: newWorkers(),
	}
	defer s.workers.wait()
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()
	err := stream.Send(&wire.Answers{})
	for err == nil {
		var proposals *wire.Proposals
		if proposals, err = stream.Recv(); err == nil {
			err = s.receive(ctx, proposals)
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func (s *streamedCommands) receive(ctx context.Context, proposals *wire.Proposals) error {
	for _, request := range proposals.GetRequests() {
		if err := s.room.Acquire(ctx, 1); err != nil {
			return err
		}
		ctx, cancel := withTimeout(ctx, time.Duration(request.GetTimeout()))
		s.mu.Lock()
		s.cancels[request.GetId()] = cancel
		s.mu.Unlock()
		s.workers.run(func() {
			defer cancel()
			s.run(ctx, request)
		})
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, id := range proposals.GetCancelled() {
		if cancel := s.cancels[id]; cancel != nil {
			cancel()
		}
	}
	return nil
}

// withTimeout is [context.WithTimeout], for which zero means none.
func withTimeout(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	if timeout == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, timeout)
}

// run runs and answers one command. What would be the gRPC error of a call is here an answer, and fails no other
// command.
func (s *streamedCommands) run(ctx context.Context, request *wire.ProposeRequest) {
	var a *wire.Answer
	defer func() {
		if p := recover(); a == nil { // The Authorize hook may also have ended the goroutine.
			a = answer(nil, rsm.OutcomeUnknown(rsm.Errorf(rsm.ErrInterrupted, "the server panicked: %v", p)))
		}
		s.reply(ctx, request.GetId(), a)
	}()
	a, denial := s.Propose(ctx, request)
	if denial != nil {
		a = answer(nil, rsm.NotApplied(rsm.Errorf(auth.ErrDenied, "%s", status.Convert(denial).Message())))
	}
}

// reply sends an answer. A large one has a message of its own, which counts against the connection.
func (s *streamedCommands) reply(ctx context.Context, id uint64, a *wire.Answer) {
	results, large := &connOf(ctx).results, proto.Size(a) > smallAnswer
	if large && results.account.Overdrawn() {
		a, large = s.noted(ctx, nil, errResultDropped), false
	}
	a.Id = id
	s.mu.Lock()
	delete(s.cancels, id)
	if !large {
		s.unsent = append(s.unsent, a)
	}
	first, crowded := len(s.unsent) == 1, len(s.cancels) > 0
	s.mu.Unlock()
	switch {
	case large:
		message, release := results.track(nil, rsm.Encode(&wire.Answers{Answers: []*wire.Answer{a}}))
		s.send(func() int {
			_ = sendTracked(s.stream, message, release)
			return 1
		})
	case first:
		if crowded {
			runtime.Gosched() // The commands of one log entry are answered together.
		}
		s.send(func() int {
			s.mu.Lock()
			answers := s.unsent
			s.unsent = nil
			s.mu.Unlock()
			_ = s.stream.Send(&wire.Answers{Answers: answers})
			return len(answers)
		})
	}
}

// send runs a function that sends some answers, and returns how many. A failure to send ends the stream, so
// Recv reports it.
func (s *streamedCommands) send(answers func() int) {
	_ = s.sending.Acquire(context.Background(), 1) // The holder returns when the stream ends.
	defer s.sending.Release(1)
	s.room.Release(int64(answers()))
}
