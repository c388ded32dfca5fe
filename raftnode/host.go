package raftnode

import (
	"context"
	"io"
	"iter"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/raftnode/internal/replica"
	"github.com/quorate/quorate/transport"
)

// host is the node's [transport.Host], which serves calls from the network.
type host struct {
	callers
	clients *clients
}

// replica returns the active replica. A remote caller can try another server, so it is refused at
// once where a local one would wait.
func (h *host) replica(context.Context) (*replica.Replica, error) {
	if a := h.active.Load(); a != nil {
		return a.replica, nil
	}
	return nil, h.reporter.noReplica()
}

func (h *host) Services() rsm.Services { return h.commands.services }

func (h *host) Propose(ctx context.Context, command rsm.Command) ([]byte, error) {
	result, err := h.commands.propose(ctx, command, h.replica)
	if err == nil {
		h.clients.answered.Store(new(time.Now()))
	}
	return result, err
}

func (h *host) Query(ctx context.Context, query rsm.Query) ([]byte, error) {
	r, err := h.replica(ctx)
	if err != nil {
		return nil, err
	}
	return r.Query(ctx, query)
}

func (h *host) Watch(ctx context.Context, watch rsm.Watch) iter.Seq2[[]byte, error] {
	r, err := h.replica(ctx)
	if err != nil {
		return func(yield func([]byte, error) bool) { yield(nil, err) }
	}
	return r.Watch(ctx, watch)
}

func (h *host) Transfer(ctx context.Context, to rsm.Seat) error {
	r, err := h.replica(ctx)
	if err != nil {
		return err
	}
	return r.Transfer(ctx, to)
}

func (h *host) Backup(ctx context.Context, w io.Writer) error {
	r, err := h.replica(ctx)
	if err == nil {
		_, err = h.backups.write(ctx, r, w)
	}
	return err
}

func (h *host) Status() *wire.NodeStatus {
	return h.reporter.status().encode(h.enroller.Cluster())
}

func (h *host) Follow(ctx context.Context, request *wire.FollowRequest, send func(*wire.Beacon) error) error {
	return h.clients.serve(ctx, request, send)
}

func (h *host) Mesh() *transport.Mesh {
	if a := h.active.Load(); a != nil {
		return a.mesh
	}
	return nil
}

func (h *host) Probe(asker *wire.Standing) *wire.Standing { return h.enroller.AnswerProbe(asker) }

func (h *host) Join(ctx context.Context, request *wire.JoinRequest) *wire.JoinResponse {
	return h.enroller.AnswerClaim(ctx, request)
}
