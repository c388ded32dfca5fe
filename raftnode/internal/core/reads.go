package core

import (
	"bytes"
	"encoding/binary"
	"slices"

	"go.etcd.io/raft/v3"
)

const (
	// maxAnsweredReads limits the batches of reads that have their ReadIndex answer and wait for
	// the applier to reach that index. At the limit, no new ReadIndex request is made.
	maxAnsweredReads = 64
	// readRetryTicks is how long a ReadIndex request waits before it is repeated. Raft does not
	// report that it has lost one.
	readRetryTicks = 3
)

// reads serves linearizable reads with Raft's ReadIndex. Only one ReadIndex request, called a
// round, is outstanding at a time. The reads that arrive meanwhile share the next.
type reads struct {
	*node
	waiting []CallID

	// asking has the reads that wait for the outstanding ReadIndex request. Round numbers that
	// request, and context identifies it to Raft.
	asking     []CallID
	round      uint64
	context    []byte
	retryTicks int

	// applying has the batches of reads that Raft has answered, and that wait for the applier to
	// reach their read index.
	applying []answeredRound
}

type answeredRound struct {
	calls  []CallID
	answer EntryID
}

// WantsRead reports whether a [Read] would cause a ReadIndex request at once. While it is false, a
// driver should gather its readers into a single Read and hold that back. The core's memory then
// stays bounded while there is no leader.
func (c *Core) WantsRead() bool {
	return c.leaderSeat != 0 && len(c.reads.asking) == 0 && len(c.reads.applying) < maxAnsweredReads
}

func (r *reads) add(id CallID)  { r.waiting = append(r.waiting, id) }
func (r *reads) tick()          { r.retryTicks-- }
func (r *reads) leaderChanged() { r.retryTicks = 0 }

// request sends a ReadIndex request for the waiting reads, or repeats the outstanding one if it is
// overdue.
func (r *reads) request() {
	if r.leaderSeat == 0 {
		return
	}
	if len(r.asking) == 0 && len(r.waiting) > 0 && len(r.applying) < maxAnsweredReads {
		r.round++
		// Origin is unique to this run of the replica, so a late answer to a request from before a
		// restart cannot match this context.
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
