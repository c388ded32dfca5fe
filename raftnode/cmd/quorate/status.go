package main

import (
	"cmp"
	"context"
	"fmt"
	"time"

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
			status, err := c.NodeStatus(ctx)
			if err != nil {
				return err
			}
			return a.print(statusReport{status})
		}),
	}
}

type statusReport struct{ client.NodeStatus }

func (r statusReport) lines() []string {
	id, cluster := "", "none yet"
	if r.ID != uuid.Nil {
		id = r.ID.String()
	}
	if r.ClusterID != uuid.Nil {
		cluster = fmt.Sprintf("%s (%s, epoch %d)", r.Cluster, r.ClusterID, r.Epoch)
	}
	pairs := [][2]string{
		{"name", r.Name}, {"id", id}, {"address", r.Address}, {"cluster", cluster},
		{"state", string(r.State)}, {"waiting for", r.WaitingFor}, {"warning", r.Warning}, {"leader", cmp.Or(r.Leader, "none known")},
	}
	if r.Term > 0 {
		pairs = append(pairs,
			[2]string{"log", fmt.Sprintf("term %d, committed %d, applied %d", r.Term, r.Commit, r.Applied)},
			[2]string{"leases", fmt.Sprintf("%d (%d live, %d overdue); %d reaped so far", r.Leases, r.LiveLeases, r.OverdueLeases, r.ReapedLeases)})
	}
	if !r.CertificateExpiry.IsZero() {
		pairs = append(pairs, [2]string{"certificate", "valid until " + r.CertificateExpiry.Format(time.RFC3339)})
	}
	if r.UnloadedLeases > 0 {
		pairs = append(pairs, [2]string{"loading", fmt.Sprintf("%d leases to go; all are served meanwhile", r.UnloadedLeases)})
	}
	if r.SlowApplies > 0 {
		pairs = append(pairs, [2]string{"slow applies", fmt.Sprintf("%d; the last at %s", r.SlowApplies, r.LastSlowApply)})
	}
	for _, aside := range r.SetAside {
		pairs = append(pairs, [2]string{"set aside", fmt.Sprintf("%s (%d bytes; serve --purge-set-aside deletes it)", aside.Path, aside.Bytes)})
	}
	return fields(pairs...)
}
