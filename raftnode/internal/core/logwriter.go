package core

import (
	"slices"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"
)

// maxWriteBacklog is how many requests may wait to be written to the log. Beyond that, the node
// drops incoming MsgApp and MsgPreVote messages.
const maxWriteBacklog = 4 * maxInflight

// writeRequest is one request to write to the Raft log, and the messages that may be sent once that
// write is synced.
type writeRequest struct {
	hardState *pb.HardState
	entries   []*pb.Entry
	responses []*pb.Message
	// syncCommit asks for the commit index to be written even if nothing else has changed.
	syncCommit bool
	// probe asks for a write even if nothing has changed.
	probe bool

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

	// queue has the unfinished requests, oldest first. Active is how many of them, from the front,
	// are being written now.
	queue  []writeRequest
	active int
	// done counts the requests that have left the queue.
	done uint64

	// writing says that the driver has a [Write]. Ticks counts the ticks since one began or ended.
	writing bool
	ticks   int
	// began is when the last write began, and took is how long the last finished one took.
	began time.Time
	took  time.Duration
}

func newLogWriter(n *node) *logWriter {
	hard := n.Log.HardState()
	return &logWriter{node: n, latest: hard, synced: hard}
}

// tick probes the disk once it has been idle for an election timeout, by writing the hard state
// again. A disk that has hung or failed then shows before the cluster depends on it. With no leader
// there is no probe, which on a slow disk would delay a vote.
func (w *logWriter) tick() {
	if w.ticks++; w.ticks >= TicksPerTimeout && len(w.queue) == 0 && w.leaderSeat != 0 {
		w.enqueue(writeRequest{probe: true})
	}
}

// stalledFor reports whether one write has been under way for the given number of ticks.
func (w *logWriter) stalledFor(ticks int) bool { return w.writing && w.ticks >= ticks }

func (w *logWriter) begin(write *Write) {
	w.out.Write, w.writing, w.ticks, w.began = write, true, 0, w.now
}

func (w *logWriter) overloaded() bool { return len(w.queue)-w.active > maxWriteBacklog }

// add queues the write that Raft asks for in m, a MsgStorageAppend. If m has a snapshot's metadata,
// snapshot is the data that goes with it.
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

// sendAfterSync sends messages once every write that is already queued has been synced.
func (w *logWriter) sendAfterSync(messages []*pb.Message) {
	if len(messages) > 0 {
		w.enqueue(writeRequest{responses: messages})
	}
}

// syncCommit queues a write of the current commit index. That write is on disk once w.done has
// reached the returned value.
func (w *logWriter) syncCommit() uint64 {
	w.enqueue(writeRequest{syncCommit: true})
	return w.requested()
}

// requested counts the requests that have entered the queue.
func (w *logWriter) requested() uint64 { return w.done + uint64(len(w.queue)) }

func (w *logWriter) enqueue(r writeRequest) {
	r.hardState = w.latest
	w.queue = append(w.queue, r)
}

// next starts the next write to the log, unless one is under way. It first finishes any requests at
// the front of the queue that change nothing on disk, and reports whether there were any.
func (w *logWriter) next() (finished bool) {
	for w.active == 0 && len(w.queue) > 0 {
		if snapshot := w.queue[0].snapshot; snapshot != nil {
			w.active = 1
			w.assign(Install{snapshot})
		} else if write := w.merge(); write != nil {
			w.begin(write)
		} else {
			w.finish()
			finished = true
		}
	}
	return finished
}

// merge combines the queued requests, up to the first that has a snapshot, into one write, and
// counts them in w.active. It returns nil if they change nothing that must be synced.
func (w *logWriter) merge() *Write {
	write, syncCommit, probe := &Write{}, false, false
	for ; w.active < len(w.queue) && w.queue[w.active].snapshot == nil; w.active++ {
		r := w.queue[w.active]
		if len(r.entries) > 0 {
			// If a new leader has overwritten the end of the log, this request's entries replace
			// those of earlier requests from the same index on.
			write.Entries = slices.DeleteFunc(write.Entries, func(e *pb.Entry) bool { return e.GetIndex() >= r.entries[0].GetIndex() })
			write.Entries = append(write.Entries, r.entries...)
		}
		write.HardState, syncCommit, probe = r.hardState, syncCommit || r.syncCommit, probe || r.probe
	}
	hard := write.HardState
	if probe || len(write.Entries) > 0 || hard.GetTerm() != w.synced.GetTerm() || hard.GetVote() != w.synced.GetVote() ||
		syncCommit && hard.GetCommit() != w.synced.GetCommit() {
		return write
	}
	return nil
}

// installed asks for the log to be emptied, once the applier has installed the snapshot at the
// front of the queue. If the node crashes after the install and before this write, the store
// empties the log when it is next opened.
func (w *logWriter) installed() {
	r := w.queue[0]
	w.begin(&Write{HardState: r.hardState, Reset: &r.last})
}

// written is called when the write under way has been synced. It finishes the requests that the
// write covered.
func (w *logWriter) written() {
	w.synced, w.writing, w.ticks = w.queue[w.active-1].hardState, false, 0
	w.took = w.now.Sub(w.began)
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
