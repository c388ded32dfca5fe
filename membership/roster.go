package membership

import (
	"time"

	"github.com/google/uuid"

	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/membership/internal/protocol"
)

// Roster is who is in the cluster, and who should be.
type Roster struct {
	// Version grows with every change of the members, other than the health of
	// a server. Under [ServersOnly] it counts only the changes of servers.
	Version uint64
	// Joint says that a change of voters is half made: the old voters and the
	// new must both agree, and both are listed as voters.
	Joint bool
	// Leader is the leader's name, or "" if the answering node knows none.
	Leader string
	// Members holds the servers and then the observers. Each, and Goal, is in the
	// order of the names' keys.
	Members []Member
	// Goal says nothing of observers, which come and go by themselves.
	Goal []Target
	// Observers counts the observers, those that are down included, whether or
	// not they are in Members.
	Observers int
}

// Member is one machine.
type Member struct {
	// Name is spelled as the machine last gave it.
	Name string
	// ID survives restarts, renames, moves and the loss of the disk.
	ID   uuid.UUID
	Role Role
	// Address is empty for an observer, which nobody dials.
	Address string
	Zone    string
	Tags    map[string]string
	// Protocol is the protocol version of the member's build.
	Protocol int
	// ChangingDisk says that a new disk is taking over. Address, Zone, Tags and
	// Protocol are the new one's; a voter's health is that of whichever disk
	// holds its vote.
	ChangingDisk bool
	// Lease is the lease that an observer lives on, or zero while it is down.
	Lease lease.ID

	// Healthy says that a server answers the leader and has caught up; without a
	// leader, none is known to. Of an observer it says that it has a lease.
	Healthy bool
	// Lag is how many committed entries a server has yet to store.
	Lag uint64
	// LastContact is how long ago the leader heard from a server, or was elected.
	LastContact time.Duration
}

// Target is what the goal asks of one name.
type Target struct {
	Name string
	// Role is zero for a member that is to leave.
	Role Role
	// After holds the names of the newcomers that the change waits for.
	After []string
}

func decodeRoster(w *wire.MembershipRoster) Roster {
	r := Roster{Version: w.GetVersion(), Joint: w.GetJoint(), Leader: w.GetLeader(), Observers: int(w.GetObservers())}
	for _, m := range w.GetMembers() {
		r.Members = append(r.Members, decodeMember(m))
	}
	for _, t := range w.GetGoal() {
		r.Goal = append(r.Goal, Target{Name: t.GetName(), Role: Role(t.GetRole()), After: t.GetAfter()})
	}
	return r
}

func decodeMember(w *wire.MembershipMember) Member {
	m := Member{
		Name: w.GetName(), ID: protocol.UUID(w.GetId()), Role: Role(w.GetRole()), Address: w.GetAddress(), Zone: w.GetZone(),
		Protocol: int(w.GetProtocol()), ChangingDisk: w.GetChangingDisk(), Lease: lease.ID(w.GetLease()),
		Healthy: w.GetHealthy(), Lag: w.GetLag(), LastContact: time.Duration(w.GetLastContact()),
	}
	if len(w.GetTags()) > 0 {
		m.Tags = make(map[string]string, len(w.GetTags()))
	}
	for _, tag := range w.GetTags() {
		m.Tags[tag.GetKey()] = tag.GetValue()
	}
	return m
}
