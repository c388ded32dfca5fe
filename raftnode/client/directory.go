package client

import (
	"fmt"
	"strings"

	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/transport"
)

// directory is what a client believes about its cluster. It decides whose word
// counts, and does no I/O.
type directory struct {
	// name is the configured name of the cluster, or empty for any.
	name string
	// cluster is nil until a server has served the client, and then fixed.
	cluster *wire.Cluster
	// servers are the addresses in the roster of the given version. The slice
	// is replaced, never changed.
	servers []string
	version uint64
}

// vet returns an error if c cannot be the client's cluster. A node that has yet
// to join one passes, unless it expects another name.
func (d *directory) vet(c *wire.Cluster) error {
	switch {
	case d.name != "" && (c.Known() || c.GetName() != "") && !strings.EqualFold(c.GetName(), d.name):
		return fmt.Errorf("it belongs to the cluster %q, not to %q", c.GetName(), d.name)
	case d.cluster == nil || !c.Known() || d.cluster.Same(c):
		return nil
	case clusterID(c) != clusterID(d.cluster):
		return fmt.Errorf("it belongs to another cluster, %q (%s), than the one that served this client, %q (%s)",
			c.GetName(), clusterID(c), d.cluster.GetName(), clusterID(d.cluster))
	}
	return fmt.Errorf("it is in another epoch of the cluster (%d) than the one that served this client (%d)",
		c.GetEpoch().GetNumber(), d.cluster.GetEpoch().GetNumber())
}

// settle makes c the client's cluster, unless it has one.
func (d *directory) settle(c *wire.Cluster) {
	if d.cluster == nil {
		d.cluster = c
	}
}

// learn takes the servers of a roster, if it is a newer one of the client's own
// cluster and has an address that can be dialled.
func (d *directory) learn(c *wire.Cluster, version uint64, servers []*wire.Server) {
	if !d.cluster.Same(c) || version <= d.version {
		return
	}
	var addresses []string
	for _, server := range servers {
		if address, err := transport.ParseAddress(server.GetAddress()); err == nil {
			addresses = append(addresses, address)
		}
	}
	if len(addresses) > 0 {
		d.servers, d.version = addresses, version
	}
}
