package transport

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/quorate/quorate/internal/quota"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

const (
	// pieceBytes is how finely an outlet follows the sending of an answer.
	pieceBytes = 16 << 10
	// answerOverhead is what gRPC keeps for each queued message, besides its bytes.
	answerOverhead = 512

	// A connection that takes none of its answers is closed: after shortStall if that keeps another
	// connection from being served at all, and after longStall if another's call only has to wait.
	stallCheck = 500 * time.Millisecond
	shortStall = time.Second
	longStall  = 5 * time.Second
)

// outlet counts one connection's unsent answers of one kind against its account.
//
// gRPC queues a message of any size without blocking, and a server cannot take it back. So an
// answer is given to gRPC in pieces that report when they are freed, and the only way to free
// those of a caller that has stopped reading is to close its connection.
type outlet struct {
	account *quota.Account
	// disconnect closes the connection.
	disconnect func()
	// moved is set whenever a piece is freed.
	moved atomic.Bool

	mu      sync.Mutex // Guards what follows.
	unsent  int
	closed  bool
	stalled time.Duration
	checker *time.Timer // Nil once a check has found nothing unsent.
}

// encoded is a message that the codec passes to gRPC as it is.
type encoded mem.BufferSlice

// encode returns an answer for gRPC to send, and charges the account until gRPC has freed it. It
// does not copy the result. Release undoes the charge at once.
func (o *outlet) encode(a *wire.Answer) (message encoded, release func()) {
	const resultField = 1
	head, body := []byte(nil), a.GetResult()
	if a.GetError() != nil {
		body = rsm.Encode(a)
	} else {
		head = protowire.AppendVarint(protowire.AppendTag(nil, resultField, protowire.BytesType), uint64(len(body)))
	}
	return o.track(head, body)
}

// track is like encode, for a message that is encoded already, in two parts. One that is larger than a
// connection's share counts as that share, so that it does not keep other connections from being served.
func (o *outlet) track(head, body []byte) (message encoded, release func()) {
	size, pieces := min(len(body), quota.ShareBytes)+answerOverhead, new(atomic.Int32)
	o.charge(size)
	release = sync.OnceFunc(func() { o.charge(-size) })
	freed := func() {
		if o.moved.Store(true); pieces.Add(-1) == 0 {
			release()
		}
	}
	for _, data := range slices.AppendSeq([][]byte{head}, slices.Chunk(body, pieceBytes)) {
		if len(data) > 0 {
			message = append(message, &piece{SliceBuffer: data, freed: freed})
		}
	}
	pieces.Store(int32(len(message)))
	return message, release
}

// send sends an answer on a stream. It ends the turn in which the answer was built, before it can block.
func (o *outlet) send(stream grpc.ServerStream, a *wire.Answer, turn *quota.Turn) error {
	message, release := o.encode(a)
	turn.End()
	return sendTracked(stream, message, release)
}

func sendTracked(stream grpc.ServerStream, message encoded, release func()) error {
	err := stream.SendMsg(message)
	if stream.Context().Err() != nil {
		release() // gRPC never frees a message that is queued just after its stream is cancelled.
	}
	return err
}

func (o *outlet) charge(bytes int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed {
		return
	}
	o.unsent += bytes
	o.account.Charge(bytes)
	if o.checker == nil && o.unsent > 0 {
		o.stalled, o.checker = 0, time.AfterFunc(stallCheck, o.check)
	}
}

// check closes the connection if its unsent answers have held up other calls for too long.
func (o *outlet) check() {
	o.mu.Lock()
	if o.unsent == 0 {
		o.checker = nil
		o.mu.Unlock()
		return
	}
	if o.stalled += stallCheck; o.moved.Swap(false) {
		o.stalled = 0
	}
	stalled := o.stalled
	o.checker.Reset(stallCheck)
	o.mu.Unlock()
	if stalled < shortStall {
		return
	}
	if delays, excludes := o.account.Obstructs(); excludes || delays && stalled >= longStall {
		o.disconnect()
	}
}

// close undoes the charges. gRPC does not free the pieces that a closed connection had queued.
func (o *outlet) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.account.Charge(-o.unsent)
	o.unsent, o.closed = 0, true
	if o.checker != nil {
		o.checker.Stop()
	}
}

// piece is a [mem.Buffer] that calls freed when gRPC has dropped its last reference.
type piece struct {
	mem.SliceBuffer
	extraRefs atomic.Int32
	freed     func()
}

func (p *piece) Ref() { p.extraRefs.Add(1) }

func (p *piece) Free() {
	if p.extraRefs.Add(-1) < 0 {
		p.freed()
	}
}
