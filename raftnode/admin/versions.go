package admin

import (
	"slices"

	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode/internal/verdict"
)

// buildRow is a row in the status page's table of versions: the servers that reported the same build.
type buildRow struct {
	build
	Names []string
}

type build struct {
	Build, Library, Machine  string
	Protocol, MachineVersion int
}

// Builds groups the servers by their builds.
func (o overview) Builds() (rows []buildRow) {
	for _, m := range o.Servers {
		b := build{m.Build, m.Library, m.Machine, m.Protocol, m.MachineVersion}
		i := slices.IndexFunc(rows, func(row buildRow) bool { return row.build == b })
		if i < 0 {
			i, rows = len(rows), append(rows, buildRow{build: b})
		}
		rows[i].Names = append(rows[i].Names, m.Name)
	}
	return rows
}

// ClusterVersions says which versions the cluster runs.
func (o overview) ClusterVersions() string { return verdict.DescribeVersions(o.Versions) }

// Upgrade says how far an upgrade has come.
func (o overview) Upgrade() verdict.Upgrade {
	var servers []membership.Member
	for _, m := range o.Servers {
		servers = append(servers, m.Member)
	}
	return verdict.UpgradeOf(o.Versions, servers)
}

// versionMetrics are on every node, unlike the members' health, because the leader may run a
// release that lacks them.
func versionMetrics() []metric[reading] {
	return []metric[reading]{
		gauge("cluster_protocol_version", "The protocol version that the cluster runs.", func(r reading) int { return int(r.Versions.GetProtocol()) }),
		gauge("cluster_machine_version", "The version of the machine that the cluster runs, or 0 for none.", func(r reading) int { return int(r.Versions.GetMachineVersion()) }),
		define("member_build_info", "Always 1. The labels have the build that a voter or learner last reported.", func(r reading, s series) {
			for _, m := range r.Servers {
				s.gauge(1, m.Name, m.Build, m.Library, m.Machine)
			}
		}, "member", "build_version", "library_version", "state_machine"),
		define("member_protocol_version", "The highest protocol version that a voter or learner supports.", func(r reading, s series) {
			for _, m := range r.Servers {
				s.gauge(float64(m.Protocol), m.Name)
			}
		}, "member"),
		define("member_machine_version", "The highest version of the machine that a voter or learner supports, or 0 for none.", func(r reading, s series) {
			for _, m := range r.Servers {
				s.gauge(float64(m.MachineVersion), m.Name)
			}
		}, "member"),
	}
}
