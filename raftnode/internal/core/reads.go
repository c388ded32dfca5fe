package core

import (
	"bytes"
	"encoding/binary"
	"slices"
	"time"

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

// reads serves linearizable reads with Raft's ReadIndex. On a fast network only one ReadIndex request,
// called a round, is outstanding at a time, and the reads that arrive meanwhile share the next. The
// [pipeline] allows more on a slow link.
//
// A round is requested after the reads of all earlier rounds have begun, so its answer is good for those
// too. Only the latest round is therefore ever repeated.
type reads struct {
	*node
	waiting []CallID

	// asking has the outstanding rounds, oldest first. Rounds counts all that were begun.
	asking     []askedRound
	rounds     uint64
	retryTicks int

	// applying has the batches of reads that Raft has answered, and that wait for the applier to
	// reach their read index.
	applying []answeredRound
}

type askedRound struct {
	calls []CallID
	// context identifies the request to Raft.
	context []byte
	began   time.Time
}

type answeredRound struct {
	calls  []CallID
	answer EntryID
}

// WantsRead reports whether a [Read] would cause a ReadIndex request at once. While it is false, a
// driver should gather its readers into a single Read and hold that back. The core's memory then
// stays bounded while there is no leader.
func (c *Core) WantsRead() bool {
	at, ok := c.reads.nextRoundAt()
	return ok && !c.now.Before(at)
}

// nextRoundAt is [pipeline.nextStart] for rounds.
func (r *reads) nextRoundAt() (at time.Time, ok bool) {
	if r.leaderSeat == 0 || len(r.applying) >= maxAnsweredReads {
		return time.Time{}, false
	}
	roundTrip := r.roundTrip
	if r.leaderSeat != r.Seat {
		roundTrip *= 2 // To the leader, and from there to a quorum.
	}
	return newPipeline(roundTrip).nextStart(1, len(r.asking), func(i int) time.Time { return r.asking[i].began })
}

// setTimer asks for a step when the next round may begin, since the driver may be holding reads back.
func (r *reads) setTimer() {
	if at, ok := r.nextRoundAt(); ok && r.now.Before(at) {
		r.wakeAt(at)
	}
}

func (r *reads) add(id CallID)  { r.waiting = append(r.waiting, id) }
func (r *reads) tick()          { r.retryTicks-- }
func (r *reads) leaderChanged() { r.retryTicks = 0 }

// request begins a round for the waiting reads, or repeats the latest if it is overdue.
func (r *reads) request() {
	if r.leaderSeat == 0 {
		return
	}
	if at, ok := r.nextRoundAt(); ok && len(r.waiting) > 0 && !r.now.Before(at) {
		r.rounds++
		// Origin is unique to this run of the replica, so a late answer to a request from before a
		// restart cannot match this context.
		context := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, r.Origin), r.rounds)
		r.asking, r.waiting, r.retryTicks = append(r.asking, askedRound{r.waiting, context, r.now}), nil, 0
	}
	if len(r.asking) > 0 && r.retryTicks <= 0 {
		r.retryTicks = readRetryTicks
		r.raft.ReadIndex(r.asking[len(r.asking)-1].context)
	}
}

// answered takes Raft's answers to ReadIndex requests.
func (r *reads) answered(states []raft.ReadState) {
	for _, state := range states {
		done := 1 + slices.IndexFunc(r.asking, func(round askedRound) bool { return bytes.Equal(state.RequestCtx, round.context) })
		for _, round := range r.asking[:done] {
			r.applying = append(r.applying, answeredRound{round.calls, EntryID{state.Index, r.term}})
		}
		r.asking = slices.Delete(r.asking, 0, done)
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
