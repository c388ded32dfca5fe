package main

import (
	"cmp"
	"context"
	"fmt"

	"github.com/google/uuid"
	"github.com/spf13/cobra"

	"github.com/quorate/quorate/raftnode/client"
)

func (a *app) statusCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "status",
		Short: "Show what one node is doing",
		Long: `Show the status of the first seed that answers, in whatever state it is.
It needs no quorum, so start here when something is wrong.`,
		Example: "  quorate status --seeds 127.0.0.1:7402",
		Args:    takes(0, 0),
		RunE: a.asking(func(ctx context.Context, c *client.Client, _ []string) error {
			status, err := c.Status(ctx)
			if err != nil {
				return err
			}
			return a.print(newStatusReport(status))
		}),
	}
}

type statusReport struct {
	Name        string           `json:"name"`
	ID          string           `json:"id"`
	Address     string           `json:"address"`
	Cluster     string           `json:"cluster"`
	ClusterID   string           `json:"cluster_id"`
	Epoch       uint64           `json:"epoch"`
	State       string           `json:"state"`
	WaitingFor  string           `json:"waiting_for"`
	Warning     string           `json:"warning"`
	Leader      string           `json:"leader"`
	Term        uint64           `json:"term"`
	Commit      uint64           `json:"commit"`
	Applied     uint64           `json:"applied"`
	Leases      uint64           `json:"leases"`
	Live        uint64           `json:"live_leases"`
	Overdue     uint64           `json:"overdue_leases"`
	Unloaded    uint64           `json:"unloaded_leases"`
	Reaped      uint64           `json:"reaped_leases"`
	SlowApplies uint64           `json:"slow_applies"`
	LastSlow    string           `json:"last_slow_apply"`
	SetAside    []setAsideReport `json:"set_aside"`
}

type setAsideReport struct {
	Path  string `json:"path"`
	Bytes int64  `json:"bytes"`
}

func newStatusReport(s client.Status) statusReport {
	r := statusReport{
		Name: s.Name, Address: s.Address, Cluster: s.Cluster, ClusterID: s.ClusterID, Epoch: s.Epoch,
		State: s.State, WaitingFor: s.WaitingFor, Warning: s.Warning,
		Leader: s.Leader, Term: s.Term, Commit: s.Commit, Applied: s.Applied, Leases: s.Leases, SlowApplies: s.SlowApplies,
		Live: s.LiveLeases, Overdue: s.OverdueLeases, Unloaded: s.UnloadedLeases, Reaped: s.ReapedLeases, LastSlow: s.LastSlowApply,
		SetAside: each(s.SetAside, func(aside client.SetAside) setAsideReport { return setAsideReport(aside) }),
	}
	if s.ID != uuid.Nil {
		r.ID = s.ID.String()
	}
	return r
}

func (r statusReport) lines() []string {
	cluster := "none yet"
	if r.ClusterID != "" {
		cluster = fmt.Sprintf("%s (%s, epoch %d)", r.Cluster, r.ClusterID, r.Epoch)
	}
	pairs := [][2]string{
		{"name", r.Name}, {"id", r.ID}, {"address", r.Address}, {"cluster", cluster},
		{"state", r.State}, {"waiting for", r.WaitingFor}, {"warning", r.Warning}, {"leader", cmp.Or(r.Leader, "none known")},
	}
	if r.Term > 0 {
		pairs = append(pairs,
			[2]string{"log", fmt.Sprintf("term %d, committed %d, applied %d", r.Term, r.Commit, r.Applied)},
			[2]string{"leases", fmt.Sprintf("%d (%d live, %d overdue); %d reaped so far", r.Leases, r.Live, r.Overdue, r.Reaped)})
	}
	if r.Unloaded > 0 {
		pairs = append(pairs, [2]string{"loading", fmt.Sprintf("%d leases to go; all are served meanwhile", r.Unloaded)})
	}
	if r.SlowApplies > 0 {
		pairs = append(pairs, [2]string{"slow applies", fmt.Sprintf("%d; the last at %s", r.SlowApplies, r.LastSlow)})
	}
	for _, aside := range r.SetAside {
		pairs = append(pairs, [2]string{"set aside", fmt.Sprintf("%s (%d bytes; serve --purge-set-aside deletes it)", aside.Path, aside.Bytes)})
	}
	return fields(pairs...)
}
