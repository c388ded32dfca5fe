package client

import (
	"slices"

	"github.com/google/uuid"
)

// Status is what a client knows of itself and its cluster without asking. Most
// fields are empty until a server has served the client, or Config.Dir has
// reminded it.
type Status struct {
	// Name is an observer's own, as in its Config.
	Name string
	// ID is an observer's UUID. It is zero until it has joined.
	ID uuid.UUID
	// TLS says that the client uses mutual TLS.
	TLS bool

	Cluster   string
	ClusterID uuid.UUID
	Epoch     uint64

	// Servers are the addresses in the latest roster that the client has learnt,
	// and Version is that roster's, as under membership.ServersOnly.
	Servers []string
	Version uint64

	// Server is the address of the server that the client follows. While there
	// is none with a leader, it is empty and Stale is set: the fields above are
	// then the last that the client learnt.
	Server string
	Stale  bool

	// WaitingFor says what keeps the client from being ready, if anything does.
	// It is for people, and its wording may change.
	WaitingFor string
}

// Status returns what the client knows now. It never blocks. To ask a node about
// itself, see [Client.NodeStatus].
func (c *Client) Status() Status {
	t := c.tracker
	t.mu.Lock()
	d, served := t.directory, t.tenure
	t.mu.Unlock()
	s := Status{
		Name: t.config.Name, ID: c.id(), TLS: t.config.TLS != nil,
		Cluster: d.cluster.GetName(), ClusterID: clusterID(d.cluster), Epoch: d.cluster.GetEpoch().GetNumber(),
		Servers: slices.Clone(d.servers), Version: d.version, Stale: true,
	}
	switch {
	case c.Err() != nil:
		s.WaitingFor = "nothing more: " + c.Err().Error()
	case served == nil:
		s.WaitingFor = "a server that can serve: " + t.faults.String()
	default:
		s.Server, s.Stale = served.link.address, false
		if c.observer != nil {
			_, s.WaitingFor = c.observer.standing()
		}
	}
	return s
}
