package replica

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/storage"
)

// describe returns a snapshot's description, in Raft's terms.
func describe(applied storage.Applied) *pb.Snapshot {
	return &pb.Snapshot{Metadata: &pb.SnapshotMetadata{
		Index: new(applied.Index), Term: new(applied.Term), ConfState: proto.CloneOf(applied.Conf),
	}}
}

// sendSnapshot streams the state to a seat, beside the loop. Raft sends that
// seat nothing more until it has been told how this ended.
func (l *loop) sendSnapshot(m *pb.Message) {
	r, to := l.r, rsm.Seat(m.GetTo())
	if !l.reigns(m.GetTerm()) {
		return
	}
	peer := l.reign.peer(to)
	if peer.stopSnapshot != nil {
		peer.stopSnapshot()
	}
	ctx, stop := context.WithCancel(r.life)
	peer.stopSnapshot = stop
	send := r.streamState
	if l.inDoubt() {
		// The recipient would come to agree with this replica, and so make a majority for it.
		send = func(context.Context, *pb.Message) error { return rsm.ErrDiverged }
	}

	l.spawn("send a snapshot", func(context.Context) error {
		defer stop()
		status := raft.SnapshotFinish
		if err := send(ctx, m); err != nil {
			r.config.Logger.Debug("a snapshot was not delivered", "seat", to, "reason", err)
			status = raft.SnapshotFailure
			select { // Raft tries again as soon as it is told.
			case <-time.After(r.heartbeat()):
			case <-ctx.Done():
			}
		}
		if ctx.Err() == nil {
			r.ask(r.life, func(l *loop) { l.raft.ReportSnapshot(uint64(to), status) })
		}
		return nil
	})
}

// streamState sends the state as it is now, which may be newer than Raft asked for.
func (r *Replica) streamState(ctx context.Context, m *pb.Message) error {
	snapshot, err := r.state.Snapshot()
	if err != nil {
		return err
	}
	defer snapshot.Close()
	applied := snapshot.Applied()
	if applied.Term > m.GetTerm() {
		return rsm.ErrDeposed
	}
	message, err := proto.Marshal(&pb.Message{Type: m.Type, From: m.From, To: m.To, Term: m.Term, Snapshot: describe(applied)})
	if err != nil {
		return err
	}
	return r.peers.SendSnapshot(ctx, rsm.Seat(m.GetTo()), message, snapshot)
}

// offer is a staged snapshot on its way to Raft.
type offer struct {
	from    rsm.Seat
	message *pb.Message
	staged  *storage.Staged
	// stepped is closed once Raft has seen the message, or never will. If
	// taken is set by then, the applier owns the staged data.
	stepped chan struct{}
	taken   bool
}

// ReceiveSnapshot stages a snapshot, and returns once Raft has seen it.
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
	if !proto.Equal(describe(staged.Applied()), m.GetSnapshot()) {
		staged.Discard()
		return errors.New("the snapshot is not the one that its message describes")
	}

	o := &offer{from: from, message: m, staged: staged, stepped: make(chan struct{})}
	r.ask(r.life, func(l *loop) {
		if l.offered != nil {
			close(l.offered.stepped)
		}
		l.offered = o
	})
	select {
	case <-o.stepped:
		if !o.taken {
			staged.Discard()
		}
		return nil
	case <-r.life.Done():
		// The store clears away what was staged when it is next opened.
		return rsm.ErrClosed
	}
}

// takeOffer gives Raft the staged snapshot, once the applier has drained: a
// change of configuration that was still being applied would otherwise land on
// top of the snapshot's.
func (l *loop) takeOffer() {
	o := l.offered
	if o == nil || l.applying > 0 {
		return
	}
	l.offered = nil
	l.receive(o.from, o.message)
	if l.flush(o); o.taken {
		meta := o.message.GetSnapshot().GetMetadata()
		l.r.config.Logger.Debug("restoring", "seat", l.r.config.Seat, "index", meta.GetIndex(), "configuration", fromConfState(meta.GetConfState()))
	}
	close(o.stepped)
}
