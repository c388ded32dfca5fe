package transport

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/internal/wire/rpc"
)

const (
	// A stream costs both ends memory for as long as the connection lasts, and most observers hardly write.
	// So it is used only after this many commands in a row have had small answers.
	commandsBeforeStream = 8
	// A command or an answer of more than maxSharedBytes would hold up the others on the stream.
	maxSharedBytes = 16 << 10
	// maxProposalsBytes bounds one [wire.Proposals], and so the memory that decoding it takes.
	maxProposalsBytes = 64 << 10
)

// sharedStream is the client's end of the stream that a [Conn]'s small commands share, because a gRPC call
// costs more than all the rest of a put. The server's end is [streamedCommands].
//
// It takes no command until the server's first message shows that it has the method. Until then, and after the
// stream has ended, each command has a call of its own.
//
// Callers only queue their commands, so none is blocked beyond its context. One goroutine sends whatever has
// gathered, and another receives the answers.
type sharedStream struct {
	// smallAnswers counts the connection's commands since the last whose answer was large.
	smallAnswers atomic.Int64
	lastID       atomic.Uint64
	accepting    atomic.Bool // It is changed only under mu.
	wake         chan struct{}
	running      sync.WaitGroup

	mu sync.Mutex // Guards what follows.
	// spent says that the stream has been opened, or may no longer be.
	spent     bool
	queued    []*sharedCall
	sent      map[uint64]*sharedCall
	cancelled []uint64
	// crowded says that the last answers showed more than one caller.
	crowded bool
}

// sharedCall is one command on a [sharedStream]. It keeps its room in the lane until the server has answered,
// even if its caller has left. So the lane also bounds what the server holds.
type sharedCall struct {
	id uint64
	// encoded is a [wire.Proposals] of this command alone. Such messages are merged by concatenation.
	encoded []byte
	lane    *lane
	weight  int64

	done   chan struct{} // It is closed once result and err are set.
	result []byte
	err    error
}

func (c *sharedCall) finish(result []byte, err error) {
	c.lane.room.Release(c.weight)
	c.result, c.err = result, err
	close(c.done)
}

// noteAnswer records the size of a command's result, and opens the stream when it is first wanted.
func (c *Conn) noteAnswer(result []byte) {
	s := &c.shared
	if len(result) > maxSharedBytes {
		s.smallAnswers.Store(0)
	} else if s.smallAnswers.Add(1) == commandsBeforeStream {
		s.mu.Lock()
		defer s.mu.Unlock()
		if !s.spent {
			s.spent, s.wake, s.sent = true, make(chan struct{}, 1), map[uint64]*sharedCall{}
			s.running.Go(func() { s.end(c.failure(context.Background(), s.run(c.calls))) })
		}
	}
}

// close waits for the stream's goroutines, once the connection has been closed.
func (s *sharedStream) close() {
	s.mu.Lock()
	s.spent = true
	s.mu.Unlock()
	s.running.Wait()
}

// enqueue takes over a command that has entered its lane. It returns nil if the command needs a call of its own.
func (s *sharedStream) enqueue(ctx context.Context, request *wire.ProposeRequest, l *lane) *sharedCall {
	body := request.GetCommand().GetBody()
	if !s.accepting.Load() || s.smallAnswers.Load() < commandsBeforeStream || len(body) > maxSharedBytes {
		return nil
	}
	request.Id = s.lastID.Add(1)
	if deadline, ok := ctx.Deadline(); ok {
		request.Timeout = int64(max(time.Until(deadline), 1))
	}
	// It is encoded here because the caller may reuse the body as soon as its context has ended.
	encoded, err := proto.Marshal(&wire.Proposals{Requests: []*wire.ProposeRequest{request}})
	if err != nil || len(encoded) > maxProposalsBytes {
		return nil
	}
	call := &sharedCall{id: request.GetId(), encoded: encoded, lane: l, weight: l.weight(body), done: make(chan struct{})}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.accepting.Load() {
		return nil
	}
	s.queued = append(s.queued, call)
	rsm.Poke(s.wake)
	return call
}

// await waits for a command's answer. If ctx ends first, it takes the command back, or else tells the server.
func (s *sharedStream) await(ctx context.Context, call *sharedCall) ([]byte, error) {
	select {
	case <-call.done:
		return call.result, call.err
	case <-ctx.Done():
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sent[call.id] != nil {
		s.cancelled = append(s.cancelled, call.id)
		rsm.Poke(s.wake)
		return nil, rsm.OutcomeUnknown(context.Cause(ctx))
	}
	if i := slices.Index(s.queued, call); i >= 0 {
		s.queued = slices.Delete(s.queued, i, i+1)
		call.finish(nil, rsm.NotApplied(context.Cause(ctx)))
	}
	return call.result, call.err
}

// run opens the stream, and receives answers until it fails.
func (s *sharedStream) run(calls rpc.CallsClient) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	stream, err := calls.ProposeMany(ctx)
	if err == nil {
		_, err = stream.Recv()
	}
	if err != nil {
		return err
	}
	s.mu.Lock()
	s.accepting.Store(true)
	s.mu.Unlock()
	s.running.Go(func() { s.send(ctx, stream) })
	for {
		answers, err := stream.Recv()
		if err != nil {
			return err
		}
		s.deliver(answers.GetAnswers())
	}
}

func (s *sharedStream) send(ctx context.Context, stream rpc.Calls_ProposeManyClient) {
	for {
		select {
		case <-s.wake:
		case <-ctx.Done():
			return
		}
		s.mu.Lock()
		crowded := s.crowded
		s.mu.Unlock()
		if crowded {
			runtime.Gosched() // Callers that were answered together are likely to write again.
		}
		for message := s.take(); len(message) > 0; message = s.take() {
			if stream.SendMsg(encoded{mem.SliceBuffer(message)}) != nil {
				return // Recv fails too, and says why.
			}
		}
	}
}

// take returns the next message to send, if any. The commands in it count as sent.
func (s *sharedStream) take() []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	if cancelled := s.cancelled; len(cancelled) > 0 {
		s.cancelled = nil
		return rsm.Encode(&wire.Proposals{Cancelled: cancelled})
	}
	count, size := 0, 0
	for ; count < len(s.queued) && size+len(s.queued[count].encoded) <= maxProposalsBytes; count++ {
		size += len(s.queued[count].encoded)
	}
	message := make([]byte, 0, size)
	for _, call := range s.queued[:count] {
		message, call.encoded = append(message, call.encoded...), nil
		s.sent[call.id] = call
	}
	s.queued = slices.Delete(s.queued, 0, count)
	return message
}

func (s *sharedStream) deliver(answers []*wire.Answer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.crowded = len(s.sent) > 1
	for _, a := range answers {
		if call := s.sent[a.GetId()]; call != nil {
			delete(s.sent, call.id)
			call.finish(a.GetResult(), rsm.DecodeError(a.GetError()))
		}
	}
}

// end fails the commands that are left when the stream has failed.
func (s *sharedStream) end(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.accepting.Store(false)
	for _, call := range s.queued {
		call.finish(nil, rsm.NotApplied(cause))
	}
	for _, call := range s.sent {
		call.finish(nil, rsm.OutcomeUnknown(cause))
	}
	s.queued, s.sent = nil, nil
}
