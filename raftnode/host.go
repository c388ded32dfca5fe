package raftnode

import (
	"context"
	"io"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/transport"
)

// host is the node's [transport.Host], which serves calls from the network.
type host struct {
	conn
	clients *clients
}

func (n *Node) host() *host {
	return &host{conn: conn{reporter: n.reporter, backups: n.local.backups}, clients: n.clients}
}

// access returns whom the node serves, on any port.
func (n *Node) access() transport.Access {
	return transport.Access{TLS: n.settings.TLS, Plaintext: n.reporter.plaintext, Authorize: n.settings.Authorize, Logger: n.log}
}

func (h *host) Services() rsm.Services { return h.services.all }

func (h *host) Propose(ctx context.Context, command rsm.Command) ([]byte, error) {
	result, err := h.conn.Propose(ctx, command)
	if err == nil {
		h.clients.answered.Store(new(time.Now()))
	}
	return result, err
}

func (h *host) Backup(ctx context.Context, w io.Writer) error {
	_, err := h.backup(ctx, w)
	return err
}

func (h *host) Status() *wire.NodeStatus {
	return h.status().encode(h.enroller.Cluster())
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

func (h *host) AwaitMesh(ctx context.Context) *transport.Mesh {
	ctx, cancel := context.WithTimeout(ctx, h.electionTimeout)
	defer cancel()
	for {
		changed := h.active.changed.Changed()
		if mesh := h.Mesh(); mesh != nil {
			return mesh
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil
		}
	}
}

func (h *host) Probe(asker *wire.Standing) *wire.Standing { return h.enroller.AnswerProbe(asker) }

func (h *host) Join(ctx context.Context, request *wire.JoinRequest) *wire.JoinResponse {
	return h.enroller.AnswerClaim(ctx, request)
}
