package raftnode

import (
	"github.com/quorate/quorate/raftnode/internal/supervisor"
)

// supervised returns the node as its supervisor sees it.
func (n *Node) supervised() supervisor.Node {
	return supervisor.Node{
		Members: n.members, Leases: n.leases, KV: n.keys, Logger: n.log,
		Address: n.settings.Advertise, ElectionTimeout: n.settings.ElectionTimeout,
		Direct: n.enroller.Direct, PurgeRemoved: n.store.PurgeRemovedAsides,
		Condition: func() supervisor.Condition {
			id, now := n.store.Identity(), n.reporter.condition()
			return supervisor.Condition{
				Cluster: id.ClusterID, Seated: id.Seat != 0 && id.Tombstone == nil && n.store.Damage() == nil && n.local.tasks.stopped() == nil,
				Leads: now.state() == Leader, HasLeader: now.raft.Leader != 0, CutOff: now.raft.CutOff, WaitingFor: now.waitingFor(ready),
			}
		},
	}
}
