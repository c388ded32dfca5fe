package fsm

import (
	"bytes"
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/quorate/quorate/internal/hostport"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// defaultCluster is the name of a cluster whose founders configured none.
const defaultCluster = "quorate"

// blankNode is a node that has no seat and knows no cluster, with the findings of its last survey.
type blankNode struct {
	self     *wire.Standing
	seeds    []string
	findings []finding
	// listening means that the node has only just started. If it was in a cluster before it lost
	// its disk, that cluster's members may not have dialled it yet.
	listening bool
	// recorded means that the cluster will have a record: see [Directions].
	recorded bool
}

// mayFound reports whether the node's configuration lets it found a cluster.
func (b blankNode) mayFound() bool {
	founders := b.self.GetFounders()
	return len(founders) == 0 && len(b.seeds) == 0 || slices.Contains(founders, b.self.GetClaim().GetNameKey())
}

// clusterName returns the name under which a blank node would found a cluster.
func clusterName(s *wire.Standing) string { return cmp.Or(s.GetCluster().GetName(), defaultCluster) }

// checkFounding returns what prevents this node from founding. If nothing does, it returns
// every founder, sorted by name key.
//
// The risk is founding a second cluster when one already exists but cannot be reached. So any
// missing or conflicting answer is an obstacle.
func (b blankNode) checkFounding() (founders []*wire.Standing, obstacle string) {
	keys := b.self.GetFounders()
	switch {
	case b.listening && b.mayFound() && len(keys) <= 1:
		return nil, "any former peer to dial it, before it founds a cluster alone"
	case len(keys) == 0 && len(b.seeds) == 0:
		return []*wire.Standing{b.self}, ""
	case len(keys) == 0:
		return nil, "a seed that knows a cluster (this node has no Founders, so it only joins)" + b.silentSeeds()
	case !b.mayFound():
		return nil, fmt.Sprintf("the founders (%s) to found the cluster%s", strings.Join(keys, ", "), b.silentSeeds())
	}

	others := slices.DeleteFunc(slices.Clone(b.findings), func(f finding) bool {
		return f.standing == nil || f.standing.GetNonce() == b.self.GetNonce()
	})
	if obstacle := cmp.Or(b.disagreement(others), b.seedObstacle(others)); obstacle != "" {
		return nil, obstacle
	}
	for _, key := range keys {
		founder, obstacle := b.findFounder(key, others)
		if obstacle != "" {
			return nil, obstacle
		}
		founders = append(founders, founder)
	}
	return founders, incompatibility(founders)
}

// silentSeeds lists why each seed gave no answer. Each item starts with "; ", so that the
// list can be appended to a sentence.
func (b blankNode) silentSeeds() (text string) {
	for _, f := range b.findings {
		if f.seed && f.err != nil {
			text += "; " + f.err.Error()
		}
	}
	return text
}

// disagreement returns a reason not to found the cluster if another node knows of an existing one,
// or is configured to found a different one. Otherwise it returns "".
func (b blankNode) disagreement(others []finding) string {
	for _, f := range others {
		other, name := f.standing, f.standing.GetClaim().GetName()
		isFounder := slices.Contains(b.self.GetFounders(), other.GetClaim().GetNameKey())
		sameName := strings.EqualFold(clusterName(other), clusterName(b.self))
		switch {
		case !f.seed && !isFounder && !sameName: // It is unrelated to this cluster.
		case other.GetCluster().Known():
			return fmt.Sprintf("a member of cluster %q, which %q at %s knows of; this node will not found a second cluster",
				other.GetCluster().GetName(), name, f.address)
		case len(other.GetFounders()) == 0 && !isFounder: // It only joins.
		case !sameName:
			return fmt.Sprintf("the founders to agree: %q calls the cluster %q, and this node calls it %q",
				name, clusterName(other), clusterName(b.self))
		case !slices.Equal(other.GetFounders(), b.self.GetFounders()):
			return fmt.Sprintf("the founders to agree: %q lists the founders as %q, and this node as %q",
				name, other.GetFounders(), b.self.GetFounders())
		}
	}
	return ""
}

// seedObstacle returns a reason not to found the cluster if a seed has not answered, or if a lone
// founder's seeds lead only back to itself. Otherwise it returns "".
func (b blankNode) seedObstacle(others []finding) string {
	if b.recorded {
		return ""
	}
	if silent := b.silentSeeds(); silent != "" {
		return "every seed to answer, before a cluster is founded" + silent
	}
	// A DNS name for the whole cluster may be out of date, and resolve only to this node.
	own := b.self.GetClaim().GetAddress()
	if len(others) == 0 && len(b.self.GetFounders()) == 1 && slices.ContainsFunc(b.seeds, func(seed string) bool { return seed != own }) {
		return fmt.Sprintf("another node to answer: the seeds lead only to this one, which founds alone only if Seeds is empty or %q", own)
	}
	return ""
}

// findFounder returns the node that has a founder's name. There must be exactly one, and it
// must have answered at the address that it advertises.
func (b blankNode) findFounder(key string, others []finding) (found *wire.Standing, obstacle string) {
	reached := false
	if key == b.self.GetClaim().GetNameKey() {
		found, reached = b.self, true
	}
	for _, f := range others {
		claim := f.standing.GetClaim()
		if claim.GetNameKey() != key {
			continue
		}
		if found != nil && found.GetNonce() != f.standing.GetNonce() {
			return nil, fmt.Sprintf("one node to be named %q: there is one at %s and another at %s; stop or rename one",
				claim.GetName(), found.GetClaim().GetAddress(), claim.GetAddress())
		}
		found, reached = f.standing, reached || f.address == claim.GetAddress()
	}
	switch {
	case found == nil:
		return nil, fmt.Sprintf("founder %q to start and to reach a seed", key)
	case !reached:
		return nil, fmt.Sprintf("founder %q to answer at the address that it advertises, %s", key, found.GetClaim().GetAddress())
	}
	return found, ""
}

// incompatibility returns why two of the founders cannot be in one cluster, or "" if they all can.
// Their machines' versions may differ, since the cluster starts at the lowest.
func incompatibility(founders []*wire.Standing) string {
	for _, f := range founders {
		for _, g := range founders {
			switch a, b := f.GetClaim(), g.GetClaim(); {
			case f == g:
			case bytes.Equal(a.GetId(), b.GetId()) || bytes.Equal(a.GetDisk(), b.GetDisk()):
				return fmt.Sprintf("founders %q and %q to each have their own ID and directory", a.GetName(), b.GetName())
			case hostport.IsLoopback(a.GetAddress()) && !hostport.IsLoopback(b.GetAddress()):
				return fmt.Sprintf("founder %q to advertise an address that %q can reach: %s is on loopback", a.GetName(), b.GetName(), a.GetAddress())
			case a.GetMachine() != b.GetMachine() || (a.GetMachineVersion() == 0) != (b.GetMachineVersion() == 0):
				return fmt.Sprintf("the founders to agree: %q has %s, and %q has %s",
					a.GetName(), rsm.DescribeMachine(a.GetMachine(), a.GetMachineVersion()),
					b.GetName(), rsm.DescribeMachine(b.GetMachine(), b.GetMachineVersion()))
			}
		}
	}
	return ""
}

// otherFounderToAwait returns "" if self should create the founding record now, and otherwise what
// it waits for. Only the first founder, in order of name, creates the record. Every other founder
// must first report that it sees no reason not to found, because each may have different seeds.
func otherFounderToAwait(self *wire.Standing, founders []*wire.Standing) string {
	for _, f := range founders {
		if f != self && f.GetObstacle() != "" {
			return fmt.Sprintf("founder %q, which waits for %s", f.GetClaim().GetName(), f.GetObstacle())
		}
	}
	if first := founders[0]; first != self {
		return fmt.Sprintf("founder %q to found the cluster", first.GetClaim().GetName())
	}
	return ""
}

// newFounding returns the founding record of a new cluster.
func newFounding(name string, founders []*wire.Standing, random *rand.Rand) *wire.Founding {
	id := randomUUID(random)
	record := &wire.Founding{Cluster: &wire.Cluster{Id: id[:], Name: name, Epoch: &wire.Epoch{Number: 1, Salt: random.Uint64()}}}
	for _, founder := range founders {
		record.Founders = append(record.Founders, founder.GetClaim())
	}
	return record
}

// seatIn returns the seat that a founding record gives a disk, or zero.
func seatIn(record *wire.Founding, disk uuid.UUID) uint64 {
	return uint64(1 + slices.IndexFunc(record.GetFounders(), func(c *wire.Claim) bool { return bytes.Equal(c.GetDisk(), disk[:]) }))
}
