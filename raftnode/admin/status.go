package admin

import (
	"github.com/google/uuid"

	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/client"
)

// statusOf returns a node's status as a client would get it.
func statusOf(s raftnode.Status) client.Status {
	status := client.Status{
		Name: s.Name, ID: s.ID, Address: s.Address, Cluster: s.Cluster, Epoch: s.Epoch,
		State: string(s.State), WaitingFor: s.WaitingFor, Warning: s.Warning, CertificateExpiry: s.CertificateExpiry.UTC(),
		Leader: s.Leader, Term: s.Term, Commit: s.Commit, Applied: s.Applied,
		Leases: uint64(s.Leases), LiveLeases: uint64(s.LiveLeases), OverdueLeases: uint64(s.OverdueLeases),
		UnloadedLeases: uint64(s.UnloadedLeases), ReapedLeases: s.ReapedLeases,
		SlowApplies: s.SlowApplies, LastSlowApply: s.LastSlowApply,
	}
	if s.ClusterID != uuid.Nil {
		status.ClusterID = s.ClusterID.String()
	}
	for _, aside := range s.SetAside {
		status.SetAside = append(status.SetAside, client.SetAside(aside))
	}
	return status
}
