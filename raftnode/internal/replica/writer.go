package replica

import (
	"context"
	"errors"
	"slices"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
)

// writeJob is one piece of work for the writer.
type writeJob struct {
	// append is Raft's request, if this is one.
	append *pb.Message
	// snapshot is the data of the snapshot in append.
	snapshot *offer
	// synced, if set, is closed once the commit index is on disk.
	synced chan struct{}
}

// store passes one of Raft's writes to the writer.
func (l *loop) store(m *pb.Message, staged *offer) {
	job := writeJob{append: m}
	if m.GetSnapshot() != nil {
		if staged == nil {
			l.fail(errors.New("a snapshot was taken that was never staged"))
			return
		}
		job.snapshot, staged.taken = staged, true
		l.applying++
	}
	l.r.writer.jobs.push(job)
}

// writer appends to the log, and releases Raft's answers once what they promise
// is on disk.
//
// A new commit index alone is no reason to write. It goes out with the next
// entries, and a restart that finds an old one learns the rest from the leader.
type writer struct {
	r    *Replica
	jobs *queue[writeJob]

	// hard is the latest hard state, and stored the latest on disk.
	hard, stored *pb.HardState
	// The rest gathers the jobs that will share an fsync.
	entries   []*pb.Entry
	responses []*pb.Message
	waiters   []chan struct{}
}

func (w *writer) run(ctx context.Context) error {
	w.hard = w.r.log.HardState()
	w.stored = w.hard
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-w.jobs.ready:
		}
		for _, job := range w.jobs.drain() {
			if err := w.add(ctx, job); err != nil || ctx.Err() != nil {
				return err
			}
		}
		if err := w.sync(ctx); err != nil {
			return err
		}
	}
}

func (w *writer) add(ctx context.Context, job writeJob) error {
	m := job.append
	if m == nil {
		w.waiters = append(w.waiters, job.synced)
		return nil
	}
	if job.snapshot != nil {
		if err := w.sync(ctx); err != nil || ctx.Err() != nil {
			return err
		}
	}
	if m.GetTerm() != 0 {
		w.hard = &pb.HardState{Term: m.Term, Vote: m.Vote, Commit: m.Commit}
	}
	if job.snapshot != nil {
		if err := w.install(ctx, job.snapshot); err != nil {
			return err
		}
	}
	if entries := m.GetEntries(); len(entries) > 0 {
		// A later write may replace the end of an earlier one.
		first := entries[0].GetIndex()
		w.entries = slices.DeleteFunc(w.entries, func(e *pb.Entry) bool { return e.GetIndex() >= first })
		w.entries = append(w.entries, entries...)
	}
	w.responses = append(w.responses, m.GetResponses()...)
	return nil
}

// install switches the state and then resets the log. A crash between the two
// is mended when the store is next opened.
func (w *writer) install(ctx context.Context, snapshot *offer) error {
	installed := make(chan struct{})
	w.r.applier.jobs.push(applyJob{snapshot: snapshot.staged, installed: installed})
	select {
	case <-installed:
	case <-ctx.Done():
		return nil
	}
	meta := snapshot.message.GetSnapshot().GetMetadata()
	w.stored = w.hard
	return w.r.log.Reset(meta.GetIndex(), meta.GetTerm(), w.hard)
}

// sync writes what has been gathered, and then lets its answers go.
func (w *writer) sync(ctx context.Context) error {
	promised := w.hard.GetTerm() != w.stored.GetTerm() || w.hard.GetVote() != w.stored.GetVote()
	if len(w.entries) > 0 || promised || len(w.waiters) > 0 && !proto.Equal(w.hard, w.stored) {
		start := time.Now()
		if delay := w.r.config.WriteDelay; delay != nil && !rsm.Sleep(ctx, delay()) {
			return nil
		}
		if err := w.r.log.Append(w.hard, w.entries); err != nil {
			return err
		}
		w.r.config.Meters.Fsync.observeSince(start)
		w.stored = w.hard
	}

	var own []*pb.Message
	for _, m := range w.responses {
		if m.GetTo() == uint64(w.r.config.Seat) {
			own = append(own, m)
		} else {
			w.r.sendRaft(m)
		}
	}
	if len(own) > 0 {
		w.r.ask(ctx, func(l *loop) {
			for _, m := range own {
				l.step(m)
			}
		})
	}
	for _, synced := range w.waiters {
		close(synced)
	}
	w.entries, w.responses, w.waiters = nil, nil, nil
	return nil
}
