package core

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/raftnode/internal/trace"
)

const (
	// MaxPendingBytes limits the total size of the commands that a driver has proposed and has not
	// had a final [Reply] for. The driver enforces it. It also bounds the leader's queue and the
	// uncommitted log.
	MaxPendingBytes = 32 << 20

	// No more commands are added to a log entry once it has reached either of these limits, so that
	// an entry is quick to apply.
	entryBytes    = 512 << 10
	entryCommands = 1024

	// firstTaskID is where the IDs of commands proposed by the leader's tasks start. It is far
	// above the IDs of the driver's calls, so the two never collide.
	firstTaskID CallID = 1 << 48
)

func isOfTask(c *wire.Command) bool { return CallID(c.GetSerial()) > firstTaskID }

// proposal is one of this node's commands, from its Propose until its outcome is known.
type proposal struct {
	Propose
	// done, if set, gets the outcome in place of a Reply. It is for the leader's tasks.
	done func(error)

	// began is this replica's cluster time when the command was proposed. No entry that holds the
	// command has an earlier time.
	began rsm.Time
	// sentIn is the term of the leader to which the command was sent, or zero while it waits to be
	// sent.
	sentIn uint64
	// maybeApplied says that the command may have been applied already: after it was sent, this
	// replica skipped entries by installing a snapshot.
	maybeApplied bool
	// abandoned says that the caller has stopped waiting, so the command is not sent again.
	abandoned bool
	finished  bool
}

// failure returns cause, marked as "outcome unknown" if the command may be applied or may have
// been, and otherwise as "not applied".
func (p *proposal) failure(cause error) error {
	if p.sentIn != 0 || p.maybeApplied {
		return rsm.OutcomeUnknown(cause)
	}
	return rsm.NotApplied(cause)
}

// outbox holds this node's proposals, and decides when one must be sent again.
type outbox struct {
	*node
	// pending has every unfinished proposal. A proposal's ID is its command's serial in the log.
	pending map[CallID]*proposal
	// queued has the proposals that wait to be sent to the leader, in order. It may still hold some
	// that have finished, which are skipped.
	queued     []*proposal
	lastTaskID CallID
}

func newOutbox(n *node) *outbox {
	return &outbox{node: n, pending: map[CallID]*proposal{}, lastTaskID: firstTaskID}
}

func (o *outbox) add(p *proposal) {
	if p.done != nil {
		o.lastTaskID++
		p.ID = o.lastTaskID
	}
	if o.suspended != nil {
		o.finish(p, nil, p.failure(o.suspended))
		return
	}
	p.Command.Serial, p.began = uint64(p.ID), o.appliedTime
	o.pending[p.ID] = p
	o.queued = append(o.queued, p)
}

func (o *outbox) finish(p *proposal, result []byte, err error) {
	p.finished = true
	delete(o.pending, p.ID)
	if p.done != nil {
		p.done(err)
	} else {
		o.reply(Reply{ID: p.ID, Result: result, Err: err})
	}
}

// abandon answers a caller that has stopped waiting. A proposal that was sent stays pending until
// the log shows its outcome. Otherwise callers with short timeouts could flood the leader.
func (o *outbox) abandon(id CallID, cause error) {
	switch p := o.pending[id]; {
	case p == nil:
	case p.sentIn != 0:
		p.abandoned = true
		o.reply(Reply{ID: id, Err: p.failure(cause), InFlight: true})
	default:
		o.finish(p, nil, p.failure(cause))
		if len(o.queued) > 2*len(o.pending) {
			o.queued = slices.DeleteFunc(o.queued, func(p *proposal) bool { return p.finished })
		}
	}
}

// take returns all queued proposals in batches, and marks them as sent in the present term.
func (o *outbox) take() (batches []batch) {
	var open *batch
	for _, p := range o.queued {
		if p.finished {
			continue
		}
		if p.Term != 0 && p.Term != o.term {
			o.finish(p, nil, p.failure(rsm.ErrDeposed))
			continue
		}
		p.sentIn = o.term
		if open == nil || open.configuration != nil || p.Configuration != nil || open.bytes >= entryBytes || len(open.bundle.Commands) >= entryCommands {
			batches = append(batches, batch{bundle: &wire.Bundle{Origin: o.Origin, Proposer: o.Name}, configuration: p.Configuration})
			open = &batches[len(batches)-1]
		}
		open.bundle.Commands = append(open.bundle.Commands, p.Command)
		open.bytes += sizeOf(p.Command)
	}
	clear(o.queued)
	o.queued = o.queued[:0]
	return batches
}

// settle finishes the proposals whose commands have been applied.
func (o *outbox) settle(outcomes ...Outcome) {
	for _, out := range outcomes {
		p := o.pending[CallID(out.Serial)]
		if p == nil {
			continue
		}
		// An earlier send of this command may have succeeded. With no idempotency key, the
		// rejection of the repeat does not rule that out.
		if out.Err != nil && p.maybeApplied && len(p.Command.GetKey()) == 0 {
			out.Err = rsm.OutcomeUnknown(out.Err)
		}
		o.finish(p, out.Result, out.Err)
	}
}

var (
	errAbandoned = errors.New("its caller has stopped waiting")
	errSkipped   = errors.New("this node caught up by snapshot while the command was under way")
)

// passed is called when an entry of the given term has been applied. It resends the pending
// commands that were sent in earlier terms, because those copies can no longer commit.
func (o *outbox) passed(term uint64) { o.resend(o.sentUpTo(term - 1)) }

// skipped is called when this replica has installed a snapshot whose last entry has the given term.
// A command sent in that term or earlier may be in the snapshot. It is sent again if it is
// repeatable, and otherwise fails with an unknown outcome.
func (o *outbox) skipped(term uint64) {
	var again []*proposal
	for _, p := range o.sentUpTo(term) {
		if p.maybeApplied = true; !p.Repeatable {
			o.finish(p, nil, p.failure(errSkipped))
			continue
		}
		// The cluster may have forgotten the idempotency key since the first send. KeyTime says
		// when the key was first used, so that the cluster can detect this. The first send has no
		// KeyTime, because a node that is far behind would give such an old time that its command
		// would be refused.
		if len(p.Command.GetKey()) > 0 && p.Command.GetKeyTime() == 0 {
			p.Command = proto.CloneOf(p.Command) // The first send may still be queued for the network.
			p.Command.KeyTime = int64(max(p.began, 1))
		}
		again = append(again, p)
	}
	o.resend(again)
}

// inOrder returns the pending proposals, oldest first.
func (o *outbox) inOrder() []*proposal {
	return slices.SortedFunc(maps.Values(o.pending), func(a, b *proposal) int { return cmp.Compare(a.ID, b.ID) })
}

// sentUpTo returns the pending proposals that were sent in the given term or before.
func (o *outbox) sentUpTo(term uint64) []*proposal {
	return slices.DeleteFunc(o.inOrder(), func(p *proposal) bool { return p.sentIn == 0 || p.sentIn > term })
}

// resend puts proposals back at the front of the queue.
func (o *outbox) resend(lost []*proposal) {
	for _, p := range lost {
		if p.sentIn = 0; p.abandoned {
			o.finish(p, nil, errAbandoned)
		}
	}
	if len(lost) > 0 {
		o.Trace.Emit(trace.Resent{Commands: len(lost)})
	}
	o.queued = append(lost, o.queued...)
}

func (o *outbox) failAll(cause error) {
	for _, p := range o.inOrder() {
		o.finish(p, nil, p.failure(cause))
	}
	o.queued = nil
}
