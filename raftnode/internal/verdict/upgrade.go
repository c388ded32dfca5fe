package verdict

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership"
)

// Upgrade says how far a rolling upgrade has come. It is zero if every server supports exactly
// the versions that the cluster runs.
type Upgrade struct {
	// Behind names the servers that lack a version which another server has.
	Behind []string
	// Notes says who holds back which version, and which version can be raised now.
	Notes []string
	// Command makes that raise, if there is one. It completes the last note.
	Command string
}

// UpgradeOf compares the versions that a cluster runs with those that its servers last reported.
// It ignores observers, which apply no commands and so hold nothing back.
func UpgradeOf(cluster *wire.Versions, members []membership.Member) (u Upgrade) {
	servers := slices.DeleteFunc(slices.Clone(members), func(m membership.Member) bool { return m.Role == membership.Observer })
	if len(servers) == 0 {
		return u
	}
	var newest membership.Member
	common := servers[0].MachineVersion
	for _, m := range servers {
		newest.Protocol, newest.MachineVersion = max(newest.Protocol, m.Protocol), max(newest.MachineVersion, m.MachineVersion)
		newest.Machine, common = max(newest.Machine, m.Machine), min(common, m.MachineVersion)
	}
	// A raise also gives the cluster the servers' name for the machine, if it has none.
	name := cmp.Or(cluster.GetMachine(), newest.Machine)
	machine := func(version int) string { return rsm.DescribeMachine(name, uint32(version)) }

	u.holdBack(fmt.Sprint("protocol ", newest.Protocol), servers, func(m membership.Member) bool { return m.Protocol < newest.Protocol })
	u.holdBack(machine(newest.MachineVersion), servers, func(m membership.Member) bool {
		return m.MachineVersion < newest.MachineVersion || m.Machine != name
	})
	named := !slices.ContainsFunc(servers, func(m membership.Member) bool { return m.Machine != name })
	if named && (common > int(cluster.GetMachineVersion()) || name != cluster.GetMachine()) {
		u.Notes = append(u.Notes, "Every voter and learner supports "+machine(common)+". To start it, which cannot be undone:")
		u.Command = fmt.Sprint("quorate raise-version ", common)
	}
	return u
}

// holdBack adds the servers that lack a version.
func (u *Upgrade) holdBack(version string, servers []membership.Member, lacks func(membership.Member) bool) {
	var names []string
	for _, m := range servers {
		if !lacks(m) {
			continue
		}
		if names = append(names, m.Name); !slices.Contains(u.Behind, m.Name) {
			u.Behind = append(u.Behind, m.Name)
		}
	}
	if len(names) > 0 {
		u.Notes = append(u.Notes, fmt.Sprintf("A raise to %s is held back by %s. Upgrade or remove each, running or not.", version, strings.Join(names, ", ")))
	}
}

// DescribeVersions returns a sentence about the versions that a cluster runs.
func DescribeVersions(cluster *wire.Versions) string {
	return fmt.Sprintf("The cluster runs protocol %d, and %s.", cluster.GetProtocol(), rsm.DescribeMachine(cluster.GetMachine(), cluster.GetMachineVersion()))
}
