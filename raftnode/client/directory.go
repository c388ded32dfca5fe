package client

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/quorate/quorate/internal/hostport"
	"github.com/quorate/quorate/internal/wire"
)

// leaderlessTimeouts is for how many election timeouts a client's own epoch must
// have failed to serve it before it follows another.
const leaderlessTimeouts = 10

const maxSpares = 16

// directory is what a client believes about its cluster. It decides whose word
// counts, and does no I/O.
type directory struct {
	// name is the configured name of the cluster, or empty for any.
	name string
	// id is the configured ID of the cluster, or zero for any.
	id        uuid.UUID
	followNew bool
	// cluster is nil until a server has served the client.
	cluster         *wire.Cluster
	electionTimeout time.Duration
	// servers are the addresses in the roster of the given version. The slice
	// is replaced, never changed.
	servers []string
	version uint64
	// spares are the other addresses of this epoch's rosters, latest first, and
	// are replaced likewise. They are a last resort, so that one server's wrong
	// word on the roster cannot make the client forget the rest.
	spares []string
}

// vet returns an error if c is not the client's cluster and epoch. A node that has
// yet to join one passes, unless it expects another name.
func (d *directory) vet(c *wire.Cluster) error {
	switch {
	case d.name != "" && (c.Known() || c.GetName() != "") && !strings.EqualFold(c.GetName(), d.name):
		return fmt.Errorf("it belongs to the cluster %q, not to %q", c.GetName(), d.name)
	case d.id != uuid.Nil && c.Known() && clusterID(c) != d.id:
		return fmt.Errorf("it belongs to the cluster %q with ID %s, not to %s", c.GetName(), clusterID(c), d.id)
	case d.cluster == nil || !c.Known() || d.cluster.Same(c):
		return nil
	case d.foreign(c):
		return fmt.Errorf("it belongs to another cluster, %q (%s), than the one that served this client, %q (%s)",
			c.GetName(), clusterID(c), d.cluster.GetName(), clusterID(d.cluster))
	}
	return fmt.Errorf("it is in another epoch of the cluster (%d) than the one that served this client (%d)",
		c.GetEpoch().GetNumber(), d.cluster.GetEpoch().GetNumber())
}

// foreign reports whether the client has a cluster, and c is no epoch of it.
func (d *directory) foreign(c *wire.Cluster) bool {
	return d.cluster != nil && !bytes.Equal(c.GetId(), d.cluster.GetId())
}

// givesWayTo reports whether the client, having gone unserved for some time, is to
// leave its cluster and epoch for c.
func (d *directory) givesWayTo(c *wire.Cluster, unserved time.Duration) bool {
	switch {
	case d.cluster == nil || !c.Known() || unserved < leaderlessTimeouts*d.electionTimeout:
		return false
	case d.name != "" && !strings.EqualFold(c.GetName(), d.name):
		return false
	case d.foreign(c):
		return d.followNew && strings.EqualFold(c.GetName(), d.cluster.GetName())
	}
	return c.GetEpoch().GetNumber() > d.cluster.GetEpoch().GetNumber()
}

// settle makes the sender of a beacon the client's cluster. Versions compare only
// within an epoch, so another's roster is forgotten.
func (d *directory) settle(beacon *wire.Beacon) {
	if c := beacon.GetCluster(); !d.cluster.Same(c) {
		d.cluster, d.servers, d.version, d.spares = c, nil, 0, nil
	}
	d.electionTimeout = electionTimeout(beacon)
}

// learn takes the servers of a roster, if it is a newer one of the client's own
// cluster and has an address that can be dialled. It reports whether it did.
func (d *directory) learn(c *wire.Cluster, version uint64, servers []*wire.Server) bool {
	if !d.cluster.Same(c) || version == d.version {
		return false
	}
	var addresses []string
	for _, server := range servers {
		if address, err := hostport.Parse(server.GetAddress()); err == nil {
			addresses = append(addresses, address)
		}
	}
	newer := version > d.version && len(addresses) > 0
	if newer {
		d.servers, addresses, d.version = addresses, d.servers, version
	}
	var spares []string
	for _, address := range slices.Concat(addresses, d.spares) {
		if len(spares) < maxSpares && !slices.Contains(spares, address) && !slices.Contains(d.servers, address) {
			spares = append(spares, address)
		}
	}
	d.spares = spares
	return newer
}
