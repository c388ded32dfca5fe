package core

import (
	"bytes"
	"encoding/binary"
	"slices"

	"go.etcd.io/raft/v3"
)

const (
	// maxAnsweredReads bounds the rounds that wait for a slow applier.
	maxAnsweredReads = 64
	// readRetryTicks is how long a ReadIndex request waits before it is repeated. Raft does not
	// report that it has lost one.
	readRetryTicks = 3
)

// reads takes linearizable reads through Raft's ReadIndex, one round at a time. The reads that
// arrive during a round share the next.
type reads struct {
	*node
	waiting []CallID

	// asking has the reads of the present round, which Raft knows by the bytes in context.
	asking     []CallID
	round      uint64
	context    []byte
	retryTicks int

	// applying has the rounds that wait for the applier to reach their index.
	applying []answeredRound
}

type answeredRound struct {
	calls  []CallID
	answer EntryID
}

// WantsRead reports whether a [Read] would start a round at once. A driver that gathers its
// callers into one Read until then keeps the core's memory bounded while there is no leader.
func (c *Core) WantsRead() bool {
	return c.leaderSeat != 0 && len(c.reads.asking) == 0 && len(c.reads.applying) < maxAnsweredReads
}

func (r *reads) add(id CallID)  { r.waiting = append(r.waiting, id) }
func (r *reads) tick()          { r.retryTicks-- }
func (r *reads) leaderChanged() { r.retryTicks = 0 }

// request starts the next round, or repeats the request of the present one.
func (r *reads) request() {
	if r.leaderSeat == 0 {
		return
	}
	if len(r.asking) == 0 && len(r.waiting) > 0 && len(r.applying) < maxAnsweredReads {
		r.round++
		// The origin keeps a late answer to an earlier process from being taken for this round's.
		r.context = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, r.Origin), r.round)
		r.asking, r.waiting, r.retryTicks = r.waiting, nil, 0
	}
	if len(r.asking) > 0 && r.retryTicks <= 0 {
		r.retryTicks = readRetryTicks
		r.raft.ReadIndex(r.context)
	}
}

// answered takes Raft's answers to ReadIndex requests.
func (r *reads) answered(states []raft.ReadState) {
	for _, state := range states {
		if len(r.asking) > 0 && bytes.Equal(state.RequestCtx, r.context) {
			r.applying = append(r.applying, answeredRound{r.asking, EntryID{state.Index, r.term}})
			r.asking = nil
		}
	}
}

// release replies to the reads for which the applied state is recent enough.
func (r *reads) release() {
	r.applying = slices.DeleteFunc(r.applying, func(round answeredRound) bool {
		if !r.satisfiesRead(round.answer) {
			return false
		}
		for _, id := range round.calls {
			r.reply(Reply{ID: id})
		}
		return true
	})
}
