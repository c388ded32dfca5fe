package core

import (
	"errors"
	"slices"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/quorate/quorate/raftnode/internal/raftconf"
	"github.com/quorate/quorate/raftnode/internal/trace"
)

// applyQueue tracks the committed entries and the received snapshots that the applier has yet to
// finish with.
type applyQueue struct {
	*node
	writer *logWriter

	// jobs has every unfinished job, oldest first. Assigned is how many of them, from the front,
	// have been given to the applier.
	jobs     []applyJob
	assigned int
	// offered is a received snapshot that Raft has yet to see.
	offered *InstallSnapshot
}

type applyJob struct {
	// request is Raft's MsgStorageApply. It is nil for the job of installing a snapshot, which the
	// logWriter gives to the applier.
	request *pb.Message
	// afterWrite delays the job until a write to the log is synced: the job may start once
	// logWriter.done has reached this value.
	afterWrite uint64
}

// add queues a MsgStorageApply.
func (q *applyQueue) add(m *pb.Message) {
	job := applyJob{request: m}
	// A node that restarted with an older commit index would go back to an older set of voters.
	// So the commit index is synced before a change of configuration is applied.
	if slices.ContainsFunc(m.GetEntries(), changesConfiguration) {
		job.afterWrite = q.writer.syncCommit()
	}
	q.jobs = append(q.jobs, job)
}

func changesConfiguration(e *pb.Entry) bool { return e.GetType() != pb.EntryNormal }

// release gives the applier the queued jobs in order, up to the first that still waits for a write
// to the log.
func (q *applyQueue) release() {
	for ; q.assigned < len(q.jobs) && q.jobs[q.assigned].afterWrite <= q.writer.done; q.assigned++ {
		if m := q.jobs[q.assigned].request; m != nil {
			q.assign(ApplyEntries{m.GetEntries()})
		}
	}
}

// finished tells Raft that the oldest jobs are done.
func (q *applyQueue) finished(jobs int) {
	for _, job := range q.jobs[:jobs] {
		for _, m := range job.request.GetResponses() {
			q.stepRaft(m)
		}
	}
	q.jobs, q.assigned = slices.Delete(q.jobs, 0, jobs), q.assigned-jobs
}

var errSnapshotUnused = errors.New("the snapshot is not needed")

// offer holds a received snapshot until it can be given to Raft. Any snapshot that was already
// waiting is discarded.
func (q *applyQueue) offer(snapshot *InstallSnapshot) {
	q.dropOffer()
	q.offered = snapshot
}

func (q *applyQueue) dropOffer() {
	if q.offered != nil {
		q.reply(Reply{ID: q.offered.ID, Err: errSnapshotUnused})
		q.offered = nil
	}
}

// readyOffer returns the received snapshot that waits for Raft, or nil if there is none or the
// applier still has jobs. If Raft took the snapshot earlier, a change of configuration that was
// still being applied would be made on top of the snapshot's configuration.
func (q *applyQueue) readyOffer() *InstallSnapshot {
	if len(q.jobs) > 0 {
		return nil
	}
	return q.offered
}

// claimSnapshot returns the data for the snapshot in a MsgStorageAppend, or nil if it has none.
func (q *applyQueue) claimSnapshot(m *pb.Message) Snapshot {
	offer, meta := q.offered, m.GetSnapshot().GetMetadata()
	if meta == nil {
		return nil
	} else if offer == nil {
		q.fail(errors.New("raft accepted a snapshot whose data was never received"))
		return nil
	}
	q.Trace.Emit(trace.Configured{Seat: q.Seat, Index: meta.GetIndex(), Configuration: raftconf.FromConfState(meta.GetConfState()), BySnapshot: true})
	q.reply(Reply{ID: offer.ID})
	q.offered, q.jobs = nil, append(q.jobs, applyJob{})
	return offer.Snapshot
}
