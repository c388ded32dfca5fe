package client

import "slices"

// View is what a client knows of its cluster without asking. Its fields are empty
// until a server has served the client, or Config.Dir has reminded it.
type View struct {
	// Name is an observer's own, as in its Config.
	Name string

	Cluster   string
	ClusterID string
	Epoch     uint64

	// Servers are the addresses in the latest roster that the client has learnt,
	// and Version is that roster's, as under membership.ServersOnly.
	Servers []string
	Version uint64

	// Server is the address of the server that the client follows. While there
	// is none with a leader, it is empty and Stale is set: the view is then the
	// last that the client had.
	Server string
	Stale  bool

	// WaitingFor says what keeps the client from being ready, if anything does.
	// It is for people, and its wording may change.
	WaitingFor string
}

// View returns what the client knows now. It never blocks.
func (c *Client) View() View {
	t := c.tracker
	t.mu.Lock()
	d, served := t.directory, t.tenure
	t.mu.Unlock()
	v := View{
		Name:    t.config.Name,
		Cluster: d.cluster.GetName(), ClusterID: clusterID(d.cluster), Epoch: d.cluster.GetEpoch().GetNumber(),
		Servers: slices.Clone(d.servers), Version: d.version, Stale: true,
	}
	switch {
	case c.Err() != nil:
		v.WaitingFor = "nothing more: " + c.Err().Error()
	case served == nil:
		v.WaitingFor = "a server that can serve: " + t.faults.String()
	default:
		v.Server, v.Stale = served.link.address, false
		if c.observer != nil {
			_, v.WaitingFor = c.observer.standing()
		}
	}
	return v
}
