package client

import (
	"slices"

	"github.com/google/uuid"

	"github.com/quorate/quorate/internal/buildinfo"
)

// Status is what a client knows about itself and its cluster without asking a server. Most fields
// are empty until a server has served the client, or they have been loaded from Config.Dir.
type Status struct {
	// Name is an observer's name, as in its Config.
	Name string
	// ID is an observer's UUID. It is zero until it has joined.
	ID uuid.UUID
	// TLS says that the client uses mutual TLS.
	TLS bool
	// Build is the version of this program, and Library the version of quorate in it.
	Build, Library string

	Cluster   string
	ClusterID uuid.UUID
	Epoch     uint64

	// Servers are the addresses in the latest roster that the client has received. Version is that
	// roster's version, as a listing with membership.ServersOnly reports it.
	Servers []string
	Version uint64

	// Server is the address of the client's current server. While no server with a leader is
	// connected, it is empty and Stale is set. The fields above then hold their last known values.
	Server string
	Stale  bool

	// WaitingFor says what keeps the client from being ready, if anything does.
	// It is for people, and its wording may change.
	WaitingFor string

	// DroppedLogLines counts the lines that Config.Logger never got, because it was blocked, too
	// slow or failing.
	DroppedLogLines uint64
}

// Status returns what the client knows now. It never blocks. To ask a node about
// itself, see [Client.NodeStatus].
func (c *Client) Status() Status {
	t := c.tracker
	t.mu.Lock()
	d, served := t.view, t.active
	t.mu.Unlock()
	build := buildinfo.Own(t.config.Build)
	s := Status{
		Name: t.config.Name, TLS: t.config.TLS != nil, Build: build.Program, Library: build.Library,
		Cluster: d.cluster.GetName(), ClusterID: clusterID(d.cluster), Epoch: d.cluster.GetEpoch().GetNumber(),
		Servers: slices.Clone(d.servers), Version: d.version, Stale: true, DroppedLogLines: c.logQueue.Dropped(),
	}
	if c.observer != nil {
		s.ID, _ = uuid.FromBytes(c.observer.admission.Load().GetId())
	}
	switch {
	case c.Err() != nil:
		s.WaitingFor = "nothing more: " + c.Err().Error()
	case served == nil:
		s.WaitingFor = "a server that can serve: " + t.problems.String()
	default:
		s.Server, s.Stale = served.link.address, false
		if c.observer != nil {
			_, s.WaitingFor = c.observer.currentSession()
		}
	}
	return s
}
