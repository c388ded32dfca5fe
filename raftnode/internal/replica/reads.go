package replica

import (
	"bytes"
	"encoding/binary"
	"slices"
	"sync"

	"go.etcd.io/raft/v3"

	"github.com/quorate/quorate/internal/rsm"
)

// readQueue gathers the reads that will share the next ReadIndex.
type readQueue struct {
	wake chan<- struct{}

	mu   sync.Mutex
	next chan struct{} // Nil while nobody waits.
}

// join returns a channel that is closed when a read may go ahead.
func (q *readQueue) join() <-chan struct{} {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.next == nil {
		q.next = make(chan struct{})
		rsm.Poke(q.wake)
	}
	return q.next
}

func (q *readQueue) take() chan struct{} {
	q.mu.Lock()
	defer q.mu.Unlock()
	batch := q.next
	q.next = nil
	return batch
}

const (
	// maxAnsweredReads bounds the batches that wait for a slow applier.
	maxAnsweredReads = 64
	// readPatience is how many ticks a request waits before it is repeated.
	readPatience = 3
)

// reader takes batches of reads through ReadIndex, one at a time. It belongs to
// the loop.
type reader struct {
	serial uint64
	// asking is the batch that waits for its index, under request.
	asking  chan struct{}
	request []byte
	// patience is the number of ticks until it is asked for again, since
	// Raft loses a request without a word.
	patience int
	answered []answeredRead
}

type answeredRead struct {
	batch       chan struct{}
	index, term uint64
}

// askReadIndex starts the next batch, or repeats the request of the present one.
func (l *loop) askReadIndex() {
	rd := &l.reader
	if l.leader == 0 {
		return
	}
	if rd.asking == nil && len(rd.answered) < maxAnsweredReads {
		if rd.asking = l.r.reads.take(); rd.asking != nil {
			// The origin keeps a late answer to an earlier process from
			// being taken for this one's.
			rd.serial++
			rd.request = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, l.r.outbox.origin), rd.serial)
			rd.patience = 0
		}
	}
	if rd.asking != nil && rd.patience <= 0 {
		rd.patience = readPatience
		l.raft.ReadIndex(rd.request)
	}
}

// answer takes the indexes that Raft gave in term.
func (rd *reader) answer(states []raft.ReadState, term uint64) {
	for _, state := range states {
		if rd.asking != nil && bytes.Equal(state.RequestCtx, rd.request) {
			rd.answered = append(rd.answered, answeredRead{rd.asking, state.Index, term})
			rd.asking = nil
		}
	}
}

// release lets go the reads that the applied state satisfies.
//
// The index is not enough. A lone voter answers before it has committed in its
// own term, with a commit index that a crash may have set back; so a read also
// waits for an entry of the term in which it was answered.
func (rd *reader) release(applied position) {
	rd.answered = slices.DeleteFunc(rd.answered, func(a answeredRead) bool {
		ready := applied.index >= a.index && applied.term >= a.term
		if ready {
			close(a.batch)
		}
		return ready
	})
}
