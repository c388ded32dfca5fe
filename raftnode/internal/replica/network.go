package replica

import (
	"context"
	"errors"
	"fmt"
	"io"

	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/raftnode/internal/core"
	"github.com/quorate/quorate/raftnode/internal/raftconf"
	"github.com/quorate/quorate/storage"
)

// Receive takes frames from another seat. It waits while the loop is busy.
func (r *Replica) Receive(ctx context.Context, from rsm.Seat, frames []*wire.Frame) error {
	event, err := core.Decode(from, frames)
	if err != nil {
		return err
	}
	select {
	case r.inbox <- event:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-r.life.Done():
		return rsm.ErrClosed
	}
}

// Unreachable says that frames for a seat were lost. Gone says that its process has probably ended.
func (r *Replica) Unreachable(seat rsm.Seat, gone bool) {
	r.post(core.Disconnected{Seat: seat, Gone: gone})
}

// startSnapshot streams the state to the recipient of a MsgSnap, on a goroutine of its own.
func (l *loop) startSnapshot(m *pb.Message) {
	to := rsm.Seat(m.GetTo())
	if cancel := l.snapshots[to]; cancel != nil {
		cancel()
	}
	ctx, cancel := context.WithCancel(l.life)
	l.snapshots[to], l.snapshotTerm = cancel, m.GetTerm()
	l.spawn("send a snapshot", func() error {
		defer cancel()
		if err := l.sendSnapshot(ctx, l.peers, m); ctx.Err() == nil {
			l.post(core.SnapshotSent{Message: m, Err: err})
		}
		return nil
	})
}

// sendSnapshot sends the state as it is now, which may be newer than the one that Raft asked for.
func (r *Replica) sendSnapshot(ctx context.Context, peers Peers, m *pb.Message) error {
	snapshot, err := r.snapshot(ctx)
	if err != nil {
		return err
	}
	defer snapshot.Close()
	applied := snapshot.Applied()
	header, err := core.SnapshotMessage(m, core.EntryID{Index: applied.Index, Term: applied.Term}, applied.Conf)
	if err != nil {
		return err
	}
	message, err := proto.Marshal(header)
	if err != nil {
		return err
	}
	return peers.SendSnapshot(ctx, rsm.Seat(m.GetTo()), message, snapshot)
}

// stagedSnapshot is [core.Snapshot] on a real store.
type stagedSnapshot struct {
	state *storage.State
	data  *storage.Staged
}

func (s stagedSnapshot) Install() error {
	defer s.data.Discard()
	return s.state.Install(s.data)
}

// ReceiveSnapshot writes a snapshot from the leader to disk, without yet replacing the state, and
// offers it to Raft. It returns once the snapshot has been accepted or discarded.
func (r *Replica) ReceiveSnapshot(_ context.Context, from rsm.Seat, message []byte, state io.Reader) error {
	m := &pb.Message{}
	if err := proto.Unmarshal(message, m); err != nil {
		return fmt.Errorf("decode a Raft message: %w", err)
	}
	if m.GetType() != pb.MsgSnap {
		return errors.New("a snapshot stream must start with a snapshot message")
	}
	staged, err := r.state.Stage(state)
	if err != nil {
		return err
	}
	if applied := staged.Applied(); !proto.Equal(raftconf.Snapshot(applied.Index, applied.Term, applied.Conf), m.GetSnapshot()) {
		staged.Discard()
		return errors.New("the snapshot is not the one that its message describes")
	}

	call := r.calls.control(func(id core.CallID) core.Event {
		return core.InstallSnapshot{ID: id, From: from, Message: m, Snapshot: stagedSnapshot{r.state, staged}}
	})
	select {
	case <-call.done:
		if call.reply.Err != nil {
			staged.Discard()
		}
		return nil
	case <-r.life.Done():
		return rsm.ErrClosed // The store deletes what was staged when it is next opened.
	}
}
