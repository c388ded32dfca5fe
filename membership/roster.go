package membership

import (
	"cmp"
	"time"

	"github.com/google/uuid"

	"github.com/quorate/quorate/internal/buildinfo"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/membership/internal/protocol"
)

// Roster lists the cluster's members, and the goal that it is moving towards.
type Roster struct {
	// Version grows with every change of the members, other than the health of
	// a server. Under [ServersOnly] it counts only the changes of servers.
	Version uint64
	// Joint says that Raft's configuration is joint: a commit needs a majority of
	// both the old voters and the new. Members lists both sets as voters.
	Joint bool
	// Leader is the leader's name, or "" if the answering node knows none.
	Leader string
	// Placement is as of the read. [Manager.Watch] reports no change of it.
	Placement Placement
	// Members holds the servers and then the observers. Both groups, and Goal, are
	// sorted by [Name.Key].
	Members []Member
	// Goal has the target role of each server. Observers join and leave by themselves.
	Goal []Target
	// Observers counts the observers, those that are down included, whether or
	// not they are in Members.
	Observers int

	// Protocol, Machine and MachineVersion are the versions that the cluster runs, and that every
	// server must support. MachineVersion is zero if the cluster has no machine. All three are zero
	// if the answering server runs v0.1.0, whose cluster is at protocol 1.
	Protocol       int
	Machine        string
	MachineVersion int
}

// Member is a voter, a learner or an observer.
type Member struct {
	// Name is spelled as the member last gave it.
	Name string
	// ID survives restarts, renames, moves and the loss of the disk.
	ID   uuid.UUID
	Role Role
	// Address is empty for an observer, which accepts no connections.
	Address string
	Zone    string
	Tags    map[string]string
	// Build is the version of the member's program (see raftnode.Config.Build), and Library the
	// version of quorate in it. Both are for people, and are empty for a member that runs v0.1.0.
	// A member that is down keeps the build and the versions that it last reported.
	Build, Library string
	// Protocol is the highest protocol version that the member's build supports.
	Protocol int
	// Machine is the name of a server's state machine, and MachineVersion the highest version of it
	// that the build supports, or zero if it has none. They are known only if Roster.Protocol is.
	Machine        string
	MachineVersion int
	// ChangingDisk says that the member is moving to a new disk (data directory). Address, Zone,
	// Tags, the build and its versions are those of the node on the new disk. A voter's health is that of
	// whichever disk holds its vote.
	ChangingDisk bool
	// Lease is the lease that keeps an observer up, or zero while it is down.
	Lease lease.ID

	// Healthy says that a server answers the leader and has caught up. It is false
	// for every server while there is no leader. An observer is healthy if it has a lease.
	Healthy bool
	// Lag is how many committed entries a server has yet to store. For one that has been down since
	// before every other server last started, it counts only the entries since then.
	Lag uint64
	// LastContact is how long ago the leader last heard from a server. If the leader never has,
	// LastContact is the time since the leader was elected.
	LastContact time.Duration
	// LagIsLowerBound and LastContactIsLowerBound mark those two cases, in which the true figure may
	// be far greater.
	LagIsLowerBound, LastContactIsLowerBound bool
}

// Target is the goal for one name.
type Target struct {
	Name string
	// Role is zero for a member that is to leave.
	Role Role
	// After holds the names of the newcomers that must have their own roles before this member
	// gains or loses its vote, or leaves.
	After []string
}

func decodeRoster(w *wire.MembershipRoster) Roster {
	r := Roster{Version: w.GetVersion(), Joint: w.GetJoint(), Leader: w.GetLeader(), Observers: int(w.GetObservers())}
	v := w.GetVersions()
	r.Protocol, r.Machine, r.MachineVersion = int(v.GetProtocol()), v.GetMachine(), int(v.GetMachineVersion())
	r.Placement = Placement{Preferred: w.GetPreferred(), LastResort: w.GetLastResort(), Unmet: w.GetUnmet()}
	for _, m := range w.GetMembers() {
		r.Members = append(r.Members, decodeMember(m))
	}
	for _, t := range w.GetGoal() {
		r.Goal = append(r.Goal, Target{Name: t.GetName(), Role: Role(t.GetRole()), After: t.GetAfter()})
	}
	return r
}

func decodeMember(w *wire.MembershipMember) Member {
	tags, build := buildinfo.Split(w.GetTags()) // A server of protocol 1 does not separate them.
	m := Member{
		Name: w.GetName(), ID: protocol.UUID(w.GetId()), Role: Role(w.GetRole()), Address: w.GetAddress(), Zone: w.GetZone(),
		Protocol: int(w.GetProtocol()), ChangingDisk: w.GetChangingDisk(), Lease: lease.ID(w.GetLease()),
		Build: cmp.Or(w.GetBuild(), build.Program), Library: cmp.Or(w.GetLibrary(), build.Library),
		Machine: w.GetMachine(), MachineVersion: int(w.GetMachineVersion()),
		Healthy: w.GetHealthy(), Lag: w.GetLag(), LastContact: time.Duration(w.GetLastContact()),
		LagIsLowerBound: w.GetLagIsLowerBound(), LastContactIsLowerBound: w.GetLastContactIsLowerBound(),
	}
	if len(tags) > 0 {
		m.Tags = make(map[string]string, len(tags))
	}
	for _, tag := range tags {
		m.Tags[tag.GetKey()] = tag.GetValue()
	}
	return m
}
