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

// leaderlessTimeouts is how many election timeouts a client must go without a server before it
// moves to another epoch or cluster.
const leaderlessTimeouts = 10

const maxFormer = 16

// clusterView is what a client knows about its cluster. It decides which servers and rosters to
// accept, and does no I/O.
type clusterView struct {
	// name is the configured name of the cluster, or empty for any.
	name string
	// id is the configured ID of the cluster, or zero for any.
	id        uuid.UUID
	followNew bool
	// cluster is nil until a server has served the client.
	cluster         *wire.Cluster
	electionTimeout time.Duration
	// servers are the addresses in the roster of the given version. The slice is replaced, never
	// modified.
	servers []string
	version uint64
	// former holds server addresses that appeared in other rosters of this epoch and are not in the
	// current one, latest first. They are tried last, so that one server that sends a wrong roster
	// cannot make the client forget all the others. The slice is replaced, never modified.
	former []string
}

// check returns an error if c is not the client's cluster and epoch. A node that has not joined a
// cluster yet passes, unless it is configured for another name.
func (v clusterView) check(c *wire.Cluster) error {
	switch {
	case v.name != "" && (c.Known() || c.GetName() != "") && !strings.EqualFold(c.GetName(), v.name):
		return fmt.Errorf("it belongs to the cluster %q, not to %q", c.GetName(), v.name)
	case v.id != uuid.Nil && c.Known() && clusterID(c) != v.id:
		return fmt.Errorf("it belongs to the cluster %q with ID %s, not to %s", c.GetName(), clusterID(c), v.id)
	case v.cluster == nil || !c.Known() || v.cluster.Same(c):
		return nil
	case v.foreign(c):
		return fmt.Errorf("it belongs to another cluster, %q (%s), than the one that served this client, %q (%s)",
			c.GetName(), clusterID(c), v.cluster.GetName(), clusterID(v.cluster))
	}
	return fmt.Errorf("it is in another epoch of the cluster (%d) than the one that served this client (%d)",
		c.GetEpoch().GetNumber(), v.cluster.GetEpoch().GetNumber())
}

// foreign reports whether the client has a cluster, and c is a different cluster and not just a
// different epoch.
func (v *clusterView) foreign(c *wire.Cluster) bool {
	return v.cluster != nil && !bytes.Equal(c.GetId(), v.cluster.GetId())
}

// shouldMoveTo reports whether the client should leave its cluster or epoch for c, after having
// had no server for the given time.
func (v *clusterView) shouldMoveTo(c *wire.Cluster, unserved time.Duration) bool {
	switch {
	case v.cluster == nil || !c.Known() || unserved < leaderlessTimeouts*v.electionTimeout:
		return false
	case v.name != "" && !strings.EqualFold(c.GetName(), v.name):
		return false
	case v.foreign(c):
		return v.followNew && strings.EqualFold(c.GetName(), v.cluster.GetName())
	}
	return c.GetEpoch().GetNumber() > v.cluster.GetEpoch().GetNumber()
}

// adopt makes the beacon's cluster and epoch the client's own. Roster versions are comparable only
// within an epoch, so a change of epoch discards the roster.
func (v *clusterView) adopt(beacon *wire.Beacon) {
	if c := beacon.GetCluster(); !v.cluster.Same(c) {
		v.cluster, v.servers, v.version, v.former = c, nil, 0, nil
	}
	v.electionTimeout = electionTimeout(beacon)
}

// learn updates the list of server addresses from a roster, and reports whether it did. The roster
// must be from the client's own cluster and epoch, be newer than the stored one, and have a valid
// address. The addresses of whichever of the two rosters is older are kept in v.former, as a
// fallback.
func (v *clusterView) learn(c *wire.Cluster, version uint64, servers []*wire.Server) bool {
	if !v.cluster.Same(c) || version == v.version {
		return false
	}
	addresses := validAddresses(servers)
	newer := version > v.version && len(addresses) > 0
	if newer {
		v.servers, addresses, v.version = addresses, v.servers, version
	}
	var former []string
	for _, address := range slices.Concat(addresses, v.former) {
		if len(former) < maxFormer && !slices.Contains(former, address) && !slices.Contains(v.servers, address) {
			former = append(former, address)
		}
	}
	v.former = former
	return newer
}

func validAddresses(servers []*wire.Server) (addresses []string) {
	for _, server := range servers {
		if address, err := hostport.Parse(server.GetAddress()); err == nil {
			addresses = append(addresses, address)
		}
	}
	return addresses
}
