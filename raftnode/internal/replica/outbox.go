package replica

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

const (
	// outboxBytes bounds a node's commands that are not yet applied, and with
	// them the leader's intake and the uncommitted log.
	outboxBytes = 32 << 20
	// commandOverhead is added to each command's size, so that the bound is
	// one on their number too.
	commandOverhead = 2 << 10

	// An entry is closed at either of these, which keeps one apply short.
	entryBytes    = 512 << 10
	entryCommands = 1024
)

// proposal is a command of this node's, from its caller until its outcome.
type proposal struct {
	command *wire.Command
	// repeatable says that sending the command twice is safe.
	repeatable bool
	// onlyIn, if not zero, is the one term in which it may be sent.
	onlyIn uint64
	// target, if set, asks for an entry that changes Raft's configuration.
	target *rsm.Configuration

	// began is a cluster time no later than that of any entry that holds it.
	began rsm.Time

	// The outbox's mutex guards these, and the command's pointer.
	sentIn    uint64 // The term whose leader has it; zero while it is queued.
	unseen    bool   // A snapshot may have hidden an earlier send.
	abandoned bool   // Its caller has gone, so it is never sent again.
	finished  bool

	done   chan struct{} // Closed once result and err are set.
	result []byte
	err    error
}

func newProposal(c rsm.Command) *proposal {
	return &proposal{
		command: &wire.Command{
			Service: uint32(c.Service), Body: c.Body, Key: []byte(c.Key), KeyTime: int64(c.KeyTime), Client: c.Client, Guard: c.Guard,
		},
		repeatable: c.Repeatable || c.Key != "",
		done:       make(chan struct{}),
	}
}

func (p *proposal) weight() int64 { return int64(len(p.command.GetBody()) + commandOverhead) }

// failure returns cause as what is known of p's outcome.
func (p *proposal) failure(cause error) error {
	if p.sentIn != 0 || p.unseen {
		return rsm.OutcomeUnknown(cause)
	}
	return rsm.NotApplied(cause)
}

// outbox holds this node's proposals. Callers add them, the loop takes them for
// the leader, and the applier settles them as it meets them in the log.
type outbox struct {
	origin   uint64
	proposer string
	room     *semaphore.Weighted
	wake     chan<- struct{}
	log      *slog.Logger
	// waking counts the callers that have been answered, and have not run since.
	waking atomic.Int64

	mu         sync.Mutex // Guards what follows.
	serial     uint64
	pending    map[uint64]*proposal // Every unfinished proposal, by serial.
	queued     []*proposal          // Those to be sent. Finished ones are skipped.
	refusal    error                // Set once no more are taken.
	suspension error                // Set while none are taken for the time being.
	empty      chan struct{}        // Closed once none are taken and none pending.
}

func newOutbox(origin uint64, proposer string, wake chan<- struct{}, log *slog.Logger) *outbox {
	return &outbox{
		origin: origin, proposer: proposer, wake: wake, log: log,
		room: semaphore.NewWeighted(outboxBytes), pending: map[uint64]*proposal{}, empty: make(chan struct{}),
	}
}

// add queues p, waiting for room. If it fails, p was not applied.
func (o *outbox) add(ctx context.Context, p *proposal) error {
	if err := o.room.Acquire(ctx, p.weight()); err != nil {
		return err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if err := cmp.Or(o.refusal, o.suspension); err != nil {
		o.room.Release(p.weight())
		return err
	}
	o.serial++
	p.command.Serial = o.serial
	o.pending[o.serial] = p
	o.queued = append(o.queued, p)
	rsm.Poke(o.wake)
	return nil
}

// finish gives p its outcome. The caller holds mu.
func (o *outbox) finish(p *proposal, result []byte, err error) {
	p.finished, p.result, p.err = true, result, err
	if !p.abandoned {
		o.waking.Add(1)
	}
	close(p.done)
	delete(o.pending, p.command.GetSerial())
	o.room.Release(p.weight())
	if o.refusal != nil && len(o.pending) == 0 {
		close(o.empty)
	}
}

// abandon returns the error for a caller that stops waiting, or nil if p has
// its outcome after all. A proposal that was sent keeps its room until the log
// settles it, or impatient callers could flood the leader.
func (o *outbox) abandon(p *proposal, cause error) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if p.finished {
		return nil
	}
	p.abandoned = true
	err := p.failure(cause)
	if p.sentIn == 0 {
		o.finish(p, nil, err)
		if len(o.queued) > 2*len(o.pending) {
			o.queued = slices.DeleteFunc(o.queued, func(p *proposal) bool { return p.finished })
		}
	}
	return err
}

// packet is a bundle on its way into an entry.
type packet struct {
	bundle *wire.Bundle
	target *rsm.Configuration // If set, the bundle has one command.
	from   rsm.Seat           // The seat that forwarded it, if any did.
	// urgent marks the leader's own steps, for which any seat may be waiting.
	urgent bool
}

func (p packet) size() int {
	size := 0
	for _, c := range p.bundle.GetCommands() {
		size += len(c.GetBody()) + len(c.GetKey()) + len(c.GetClient()) + proto.Size(c.GetGuard())
	}
	return size
}

// maxYields bounds how often gather gives way.
const maxYields = 16

// gather lets callers that were answered together run first, since they are likely
// to be back. Otherwise the first of them would have an entry and a sync to itself,
// and all the rest would wait for that. It is no timer: a lone caller has run already.
func (o *outbox) gather() {
	for i := 0; i < maxYields && o.waking.Load() > 0; i++ {
		runtime.Gosched()
	}
}

// take returns everything queued, as sent to the leader of term.
func (o *outbox) take(term uint64) []packet {
	o.mu.Lock()
	defer o.mu.Unlock()
	var (
		packets []packet
		open    *wire.Bundle
		size    int
	)
	for _, p := range o.queued {
		if p.finished {
			continue
		}
		if p.onlyIn != 0 && p.onlyIn != term {
			o.finish(p, nil, p.failure(rsm.ErrDeposed))
			continue
		}
		p.sentIn = term
		if open == nil || p.target != nil || size >= entryBytes || len(open.Commands) >= entryCommands {
			open, size = &wire.Bundle{Origin: o.origin, Proposer: o.proposer}, 0
			packets = append(packets, packet{bundle: open, target: p.target})
		}
		if p.onlyIn != 0 || p.target != nil {
			packets[len(packets)-1].urgent = true
		}
		open.Commands = append(open.Commands, p.command)
		size += len(p.command.GetBody())
		if p.target != nil {
			open = nil
		}
	}
	clear(o.queued)
	o.queued = o.queued[:0]
	return packets
}

// outcome is what became of one of this node's commands.
type outcome struct {
	serial uint64
	result []byte
	err    error
}

// settle answers the callers of commands that have been applied.
func (o *outbox) settle(outcomes ...outcome) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, out := range outcomes {
		p := o.pending[out.serial]
		if p == nil {
			continue
		}
		// Without a key, one copy's rejection says nothing of the other copy.
		if out.err != nil && p.unseen && len(p.command.GetKey()) == 0 {
			out.err = rsm.OutcomeUnknown(out.err)
		}
		o.finish(p, out.result, out.err)
	}
}

var (
	errAbandoned = errors.New("its caller has gone")
	errSkipped   = errors.New("this node caught up by snapshot while the command was under way")
)

// passed notes that an entry of term has been applied, with every entry before
// it. What was sent in an earlier term and not met is lost, and is sent again.
func (o *outbox) passed(term uint64) {
	o.reconsider(func(p *proposal) (bool, error) { return p.sentIn < term, nil })
}

// skipped notes that a snapshot has hidden the entries up to one of term.
func (o *outbox) skipped(term uint64) {
	o.reconsider(func(p *proposal) (bool, error) {
		if p.sentIn > term {
			return false, nil
		}
		if p.unseen = true; !p.repeatable {
			return false, errSkipped
		}
		// The hidden entries may also have outlasted the key. The first send goes
		// without a time, since a node that is far behind would see it refused.
		if len(p.command.GetKey()) > 0 && p.command.GetKeyTime() == 0 {
			p.command = proto.CloneOf(p.command) // The first send may still be queued for the network.
			p.command.KeyTime = int64(max(p.began, 1))
		}
		return true, nil
	})
}

// reconsider asks judge whether each sent proposal should be sent again, fail,
// or go on waiting.
func (o *outbox) reconsider(judge func(*proposal) (again bool, err error)) {
	o.mu.Lock()
	defer o.mu.Unlock()
	var lost []*proposal
	for _, p := range o.pending {
		if p.sentIn == 0 {
			continue
		}
		switch again, err := judge(p); {
		case err != nil:
			o.finish(p, nil, p.failure(err))
		case again && p.abandoned:
			o.finish(p, nil, errAbandoned)
		case again:
			p.sentIn = 0
			lost = append(lost, p)
		}
	}
	if len(lost) > 0 {
		o.log.Debug("sending commands again", "commands", len(lost))
	}
	slices.SortFunc(lost, func(a, b *proposal) int { return cmp.Compare(a.command.GetSerial(), b.command.GetSerial()) })
	o.queued = append(lost, o.queued...)
	rsm.Poke(o.wake)
}

// seal refuses new proposals with cause. The channel is closed once the last
// pending one has finished.
func (o *outbox) seal(cause error) <-chan struct{} {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.refusal == nil && len(o.pending) == 0 {
		close(o.empty)
	}
	o.refusal = cause
	return o.empty
}

// close fails every proposal, now and later, with cause.
func (o *outbox) close(cause error) {
	o.seal(cause)
	o.suspend(cause)
}

// suspend fails every proposal with cause, until it is called with nil.
func (o *outbox) suspend(cause error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.suspension = cause; cause == nil {
		return
	}
	for _, p := range o.pending {
		o.finish(p, nil, p.failure(cause))
	}
	o.queued = nil
}
