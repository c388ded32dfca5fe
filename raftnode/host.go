package raftnode

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/raftnode/internal/replica"
	"github.com/quorate/quorate/transport"
)

// host is the node as the network sees it. A remote caller has other servers to
// turn to, so where a local one would wait for a seat, it is refused at once.
type host struct{ n *Node }

func (h host) replica() (*replica.Replica, error) {
	if o := h.n.occupancy.Load(); o != nil {
		return o.replica, nil
	}
	if err := h.n.unwanted(); err != nil {
		return nil, err
	}
	return nil, notMember(h.n.Status().WaitingFor)
}

func (h host) Propose(ctx context.Context, command rsm.Command) ([]byte, error) {
	r, err := h.replica()
	if service := h.n.services[command.Service]; err == nil && service != nil && len(command.Body) <= rsm.MaxCommandBytes {
		// A larger one is refused by the replica, without being decoded.
		err = service.Check(command.Body)
	}
	if err != nil {
		return nil, rsm.NotApplied(err)
	}
	result, err := h.n.proposeRemote(ctx, r, command)
	if err == nil {
		h.n.followers.answered.Store(new(time.Now()))
	}
	return result, err
}

func (h host) Query(ctx context.Context, query rsm.Query) ([]byte, error) {
	r, err := h.replica()
	if err != nil {
		return nil, err
	}
	return r.Query(ctx, query)
}

func (h host) Watch(ctx context.Context, watch rsm.Watch) iter.Seq2[[]byte, error] {
	r, err := h.replica()
	if err != nil {
		return func(yield func([]byte, error) bool) { yield(nil, err) }
	}
	return r.Watch(ctx, watch)
}

func (h host) Transfer(ctx context.Context, to rsm.Seat) error {
	r, err := h.replica()
	if err != nil {
		return err
	}
	return r.Transfer(ctx, to)
}

func (h host) Status() *wire.NodeStatus { return h.n.Status().encode(h.n.enroller.Cluster()) }

func (h host) Mesh() *transport.Mesh {
	if o := h.n.occupancy.Load(); o != nil {
		return o.mesh
	}
	return nil
}

func (h host) Probe(asker *wire.Standing) *wire.Standing { return h.n.enroller.AnswerProbe(asker) }

func (h host) Join(ctx context.Context, request *wire.JoinRequest) *wire.JoinResponse {
	return h.n.enroller.AnswerClaim(ctx, request)
}

var errCatchingUp = errors.New("it is catching up")

// beacon returns what to tell a client that was last told last.
func (h host) beacon(last *wire.Beacon, dismissed bool) *wire.Beacon {
	n := h.n
	beacon := &wire.Beacon{Protocol: wire.Protocol, Cluster: n.enroller.Cluster(), ElectionTimeout: int64(n.settings.ElectionTimeout)}
	r, unfit := h.replica()
	if unfit == nil {
		status, report := r.Status(), n.enroller.Report()
		seating, _ := n.membership.Seating()
		beacon.Version, beacon.HasState, beacon.Time = seating.Version(), status.Applied > 0, int64(status.Time)
		if beacon.GetVersion() != last.GetVersion() {
			beacon.Servers = seating.Servers()
		}
		// A client that is being served sits out an ordinary election.
		served := last != nil && last.GetUnfit() == nil
		switch {
		case dismissed:
			unfit = errShuttingDown
		case status.Suspended != nil:
			unfit = status.Suspended
		case status.CutOff || status.Leader == 0 && !served:
			unfit = fmt.Errorf("it is waiting for %s", cmp.Or(report.Waiting, "a leader"))
		case status.Stalled:
			unfit = fmt.Errorf("it is waiting for %s", stalled)
		case !report.Settled:
			unfit = errCatchingUp
		}
	}
	beacon.Unfit = rsm.EncodeError(unfit)
	return beacon
}
