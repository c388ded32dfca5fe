package enroll

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/quorate/quorate/internal/hostport"
	"github.com/quorate/quorate/internal/wire"
)

// blank is a node that has no seat and has met no cluster, with what its last
// survey found.
type blank struct {
	self     *wire.Standing
	seeds    []string
	findings []finding
	// listening says that members of a former cluster may yet dial it.
	listening bool
}

// mayFound reports whether the node's configuration lets it found a cluster.
func (b blank) mayFound() bool {
	founders := b.self.GetFounders()
	return len(founders) == 0 && len(b.seeds) == 0 || slices.Contains(founders, b.self.GetClaim().GetNameKey())
}

// assembly is the outcome of the rules of founding.
type assembly struct {
	// obstacle says why this node will not found yet. If it is empty, the
	// node agrees to found, and founders holds them all, by name key.
	obstacle string
	founders []*wire.Standing
}

func blocked(format string, args ...any) assembly {
	return assembly{obstacle: fmt.Sprintf(format, args...)}
}

// clusterName returns the name that a blank node would found a cluster under.
func clusterName(s *wire.Standing) string { return cmp.Or(s.GetCluster().GetName(), defaultCluster) }

// assemble decides whether a cluster may be founded. The danger is a second
// cluster beside one that exists but is out of sight, so every doubt is a no.
func (b blank) assemble() assembly {
	founders := b.self.GetFounders()
	switch {
	case b.listening && b.mayFound() && len(founders) <= 1:
		return blocked("any former peer to dial it, before it founds a cluster alone")
	case len(founders) == 0 && len(b.seeds) == 0:
		return assembly{founders: []*wire.Standing{b.self}}
	case len(founders) == 0:
		return blocked("a seed that knows a cluster (this node has no Founders, so it only joins)%s", b.silence())
	case !b.mayFound():
		return blocked("the founders (%s) to found the cluster%s", strings.Join(founders, ", "), b.silence())
	}

	others := b.others()
	if obstacle := cmp.Or(b.disagreement(others), b.seedObstacle(others)); obstacle != "" {
		return assembly{obstacle: obstacle}
	}
	var present []*wire.Standing
	for _, key := range founders {
		founder, obstacle := b.founder(key, others)
		if obstacle != "" {
			return assembly{obstacle: obstacle}
		}
		present = append(present, founder)
	}
	return assembly{obstacle: cmp.Or(clash(present), mixedMachines(present)), founders: present}
}

// others returns the answers that came from other processes.
func (b blank) others() []finding {
	return slices.DeleteFunc(slices.Clone(b.findings), func(f finding) bool {
		return f.standing == nil || f.standing.GetNonce() == b.self.GetNonce()
	})
}

// silence lists the seeds that gave no answer, to follow another sentence.
func (b blank) silence() string {
	var reasons []string
	for _, f := range b.findings {
		if f.seed && f.err != nil {
			reasons = append(reasons, f.err.Error())
		}
	}
	if len(reasons) == 0 {
		return ""
	}
	return "; " + strings.Join(reasons, "; ")
}

// disagreement finds a node that knows a cluster, or would found another one.
func (b blank) disagreement(others []finding) string {
	for _, f := range others {
		other, name := f.standing, f.standing.GetClaim().GetName()
		involved := f.seed || slices.Contains(b.self.GetFounders(), other.GetClaim().GetNameKey())
		sameName := strings.EqualFold(clusterName(other), clusterName(b.self))
		switch {
		case !involved && !sameName:
		case other.GetCluster().Known():
			return fmt.Sprintf("a member of cluster %q, which %q at %s knows of; no second cluster is founded beside it",
				other.GetCluster().GetName(), name, f.address)
		case len(other.GetFounders()) == 0 && !slices.Contains(b.self.GetFounders(), other.GetClaim().GetNameKey()):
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

// seedObstacle requires an answer from every seed.
func (b blank) seedObstacle(others []finding) string {
	if silence := b.silence(); silence != "" {
		return "every seed to answer, before a cluster is founded" + silence
	}
	// A name that stands for all the nodes may, for now, stand for only this one.
	own := func(seed string) bool { return seed == b.self.GetClaim().GetAddress() }
	if len(others) == 0 && len(b.self.GetFounders()) == 1 && slices.ContainsFunc(b.seeds, func(s string) bool { return !own(s) }) {
		return fmt.Sprintf("another node to answer: the seeds lead only to this one, which founds alone only if Seeds is empty or %q",
			b.self.GetClaim().GetAddress())
	}
	return ""
}

// founder finds the one node that has a founder's name, at its own address.
func (b blank) founder(key string, others []finding) (found *wire.Standing, obstacle string) {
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

// clash finds two founders that cannot be in one cluster.
func clash(founders []*wire.Standing) string {
	for _, f := range founders {
		for _, g := range founders {
			switch a, b := f.GetClaim(), g.GetClaim(); {
			case f == g:
			case bytes.Equal(a.GetId(), b.GetId()) || bytes.Equal(a.GetDisk(), b.GetDisk()):
				return fmt.Sprintf("founders %q and %q to have an ID and a directory of their own each", a.GetName(), b.GetName())
			case hostport.IsLoopback(a.GetAddress()) && !hostport.IsLoopback(b.GetAddress()):
				return fmt.Sprintf("founder %q to advertise an address that %q can reach: %s is on loopback",
					a.GetName(), b.GetName(), a.GetAddress())
			}
		}
	}
	return ""
}

// composer reports whether self is the one to compose the record now, and if not,
// what it waits for. Each founder has seeds of its own, so all must agree.
func (a assembly) composer(self *wire.Standing) (waiting string) {
	if a.obstacle != "" {
		return a.obstacle
	}
	for _, f := range a.founders {
		if f != self && f.GetObstacle() != "" {
			return fmt.Sprintf("founder %q, which waits for %s", f.GetClaim().GetName(), f.GetObstacle())
		}
	}
	if first := a.founders[0]; first != self {
		return fmt.Sprintf("founder %q to found the cluster", first.GetClaim().GetName())
	}
	return ""
}

// seatIn returns the seat that a founding record gives a disk, or zero.
func seatIn(record *wire.Founding, disk []byte) uint64 {
	return uint64(1 + slices.IndexFunc(record.GetFounders(), func(c *wire.Claim) bool { return bytes.Equal(c.GetDisk(), disk) }))
}
