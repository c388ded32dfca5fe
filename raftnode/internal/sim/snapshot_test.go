package sim

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/raftnode/internal/core"
)

// sendSnapshot streams the state as it is now, apart from the frames.
func (r *replica) sendSnapshot(request *pb.Message) {
	w, to := r.w, rsm.Seat(request.GetTo())
	image, exportErr := r.export()
	r.snapshots[to] = request
	finish := func(after time.Duration, err error) {
		w.after(&r.owner, after, func() {
			if r.snapshots[to] == request { // Otherwise the stream was cancelled.
				delete(r.snapshots, to)
				r.post(core.SnapshotSent{Message: request, Err: err})
			}
		})
	}
	message, err := core.SnapshotMessage(request, core.EntryID{Index: image.applied.Index, Term: image.applied.Term}, image.applied.Conf)
	peer := r.mesh.peer(to).stream
	if err = cmp.Or(exportErr, err); err != nil || peer == nil || peer.ended {
		finish(minLatency, cmp.Or(err, errRefused))
		return
	}
	w.note(r.host.name, "sends %v a snapshot up to entry %d", peer.host, image.applied.Index)
	w.trigger(sendsSnapshot, r.host)
	route := w.network.route(r.host, peer.host)
	if route.cut || route.dropsLarge || peer.host.paused || route.dropped.has(snapshotTraffic) || w.network.loses(r.host, peer.host) {
		finish(r.host.dice.upTo(silenceTimeout), errNoAnswer)
		return
	}
	size := 0
	for _, i := range image.items {
		size += len(i.key) + len(i.value)
	}
	transit := w.network.latency(r.host, peer.host) + route.timeToSend(size) + route.holdFor(snapshotTraffic)
	w.after(nil, transit, func() {
		if peer.ended {
			finish(0, errGone)
			return
		}
		peer.receiveSnapshot(r.seat, message, image, func(err error) {
			// The sender may be told of a failure although the snapshot has arrived.
			if route.cut || w.network.loses(r.host, peer.host) {
				err = errNoAnswer
			}
			finish(w.network.latency(r.host, peer.host), err)
		})
	})
}

// receiveSnapshot writes a snapshot to the disk, and offers it to the core.
func (r *replica) receiveSnapshot(from rsm.Seat, message *pb.Message, image state, done func(error)) {
	offered := false
	r.watchers = append(r.watchers, func() bool {
		if r.ended && !offered {
			done(errGone)
		}
		return r.ended || offered
	})
	r.host.onDisk(&r.owner, func() {
		offered = true
		r.call(func(id core.CallID) core.Event {
			return core.InstallSnapshot{ID: id, From: from, Message: message, Snapshot: stagedSnapshot{r, image}}
		}, func(reply core.Reply) {
			if errors.Is(reply.Err, errGone) {
				done(errGone)
			} else {
				done(nil)
			}
		})
	})
}

// stagedSnapshot is a [core.Snapshot]. Installing it is durable at once.
type stagedSnapshot struct {
	r     *replica
	image state
}

func (s stagedSnapshot) Install() error {
	r := s.r
	if have := r.directory.state.applied.Index; s.image.applied.Index < have {
		return fmt.Errorf("the snapshot ends at entry %d, and the state has entry %d", s.image.applied.Index, have)
	}
	r.directory.state = s.image
	r.directory.everApplied = max(r.directory.everApplied, s.image.applied.Index) // The process may end before the applier reports it.
	r.w.count(snapshotInstalled)
	r.w.trigger(installs, r.host)
	return nil
}
