package core

import (
	"slices"

	pb "go.etcd.io/raft/v3/raftpb"
)

// maxWriteBacklog is the number of waiting requests at which a node stops accepting appends.
const maxWriteBacklog = 4 * maxInflight

// writeRequest is one request to write, and the messages that may be sent once it is synced.
type writeRequest struct {
	hardState *pb.HardState
	entries   []*pb.Entry
	responses []*pb.Message
	// syncCommit asks for the commit index to be written even if nothing else has changed.
	syncCommit bool

	// A request with a snapshot has no entries. Last is the snapshot's last entry.
	snapshot Snapshot
	last     EntryID
}

// logWriter turns Raft's requests into writes to the log, one at a time. Requests that arrive
// during one write share the next. A message that depends on a request is sent, or given back to
// Raft, only once that request and all earlier ones are synced.
//
// A new commit index alone causes no write. It goes to disk with the next entries, and a node that
// restarts with an older one learns the rest from the leader.
type logWriter struct {
	*node
	// latest is the hard state of the last request, and synced is the one on disk.
	latest, synced *pb.HardState

	// The first active requests of the queue are being written.
	queue  []writeRequest
	active int
	// done counts the requests that have left the queue.
	done uint64
}

func newLogWriter(n *node) *logWriter {
	hard := n.Log.HardState()
	return &logWriter{node: n, latest: hard, synced: hard}
}

func (w *logWriter) overloaded() bool { return len(w.queue)-w.active > maxWriteBacklog }

// add queues a MsgStorageAppend. Snapshot is the data of its snapshot, if it has one.
func (w *logWriter) add(m *pb.Message, snapshot Snapshot) {
	if m.GetTerm() != 0 {
		w.latest = &pb.HardState{Term: m.Term, Vote: m.Vote, Commit: m.Commit}
	}
	if snapshot != nil {
		meta := m.GetSnapshot().GetMetadata()
		w.enqueue(writeRequest{snapshot: snapshot, last: EntryID{meta.GetIndex(), meta.GetTerm()}})
	}
	w.enqueue(writeRequest{entries: m.GetEntries(), responses: m.GetResponses()})
}

// sendAfterSync sends messages once all that is queued is synced.
func (w *logWriter) sendAfterSync(messages []*pb.Message) {
	if len(messages) > 0 {
		w.enqueue(writeRequest{responses: messages})
	}
}

// syncCommit has the present commit index written. It returns the value that done will then reach.
func (w *logWriter) syncCommit() uint64 {
	w.enqueue(writeRequest{syncCommit: true})
	return w.done + uint64(len(w.queue))
}

func (w *logWriter) enqueue(r writeRequest) {
	r.hardState = w.latest
	w.queue = append(w.queue, r)
}

// next starts a write, unless one is under way. Requests that change nothing on disk are
// finished at once, and it reports whether there were any.
func (w *logWriter) next() (finished bool) {
	for w.active == 0 && len(w.queue) > 0 {
		if snapshot := w.queue[0].snapshot; snapshot != nil {
			w.active = 1
			w.assign(Install{snapshot})
		} else if w.out.Write = w.merge(); w.out.Write == nil {
			w.finish()
			finished = true
		}
	}
	return finished
}

// merge makes the requests before the next snapshot active. It returns their combined write, or
// nil if they need none.
func (w *logWriter) merge() *Write {
	write, syncCommit := &Write{}, false
	for ; w.active < len(w.queue) && w.queue[w.active].snapshot == nil; w.active++ {
		r := w.queue[w.active]
		if len(r.entries) > 0 {
			// A later request may replace the end of an earlier one.
			write.Entries = slices.DeleteFunc(write.Entries, func(e *pb.Entry) bool { return e.GetIndex() >= r.entries[0].GetIndex() })
			write.Entries = append(write.Entries, r.entries...)
		}
		write.HardState, syncCommit = r.hardState, syncCommit || r.syncCommit
	}
	hard := write.HardState
	if len(write.Entries) > 0 || hard.GetTerm() != w.synced.GetTerm() || hard.GetVote() != w.synced.GetVote() ||
		syncCommit && hard.GetCommit() != w.synced.GetCommit() {
		return write
	}
	return nil
}

// installed resets the log, once the applier has installed the active request's snapshot. If the
// node crashes between the two, the store resets the log when it is next opened.
func (w *logWriter) installed() {
	r := w.queue[0]
	w.out.Write = &Write{HardState: r.hardState, Reset: &r.last}
}

// written finishes the active requests, whose write is synced.
func (w *logWriter) written() {
	w.synced = w.queue[w.active-1].hardState
	w.finish()
}

func (w *logWriter) finish() {
	for _, r := range w.queue[:w.active] {
		for _, m := range r.responses {
			if m.GetTo() == uint64(w.Seat) {
				w.stepRaft(m)
			} else {
				w.sendRaft(m)
			}
		}
	}
	w.queue, w.done, w.active = slices.Delete(w.queue, 0, w.active), w.done+uint64(w.active), 0
}
