package main

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/spf13/cobra"

	"github.com/quorate/quorate/raftnode/client"
	"github.com/quorate/quorate/raftnode/internal/vitals"
)

func (a *app) statusCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "status",
		Short: "Show what one node is doing",
		Long: `Show the status of the first seed that answers, in whatever state it is.
It needs no quorum, so start here when something is wrong.`,
		Example: "  quorate status --seeds 127.0.0.1:7402",
		Args:    takes(0, 0),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, _ []string) error {
			status, err := c.NodeStatus(ctx)
			return a.printResult(statusReport{status}, err)
		}),
	}
}

type statusReport struct{ client.NodeStatus }

func (r statusReport) lines() []string {
	var f fields
	f.add("name", r.Name)
	f.addIf(r.ID != uuid.Nil, "id", "%s", r.ID)
	f.add("address", r.Address)
	f.addIf(r.ClusterID == uuid.Nil, "cluster", "none yet")
	f.addIf(r.ClusterID != uuid.Nil, "cluster", "%s (%s, epoch %d)", r.Cluster, r.ClusterID, r.Epoch)
	f.add("state", string(r.State))
	f.add("verdict", strings.Replace(r.Verdict, " It is waiting for "+r.WaitingFor+".", "", 1)) // That has a line of its own.
	for _, remedy := range r.Remedies {
		f.add("what to do", remedy)
	}
	f.add("waiting for", r.WaitingFor)
	f.add("warning", r.Warning)
	f.add("leader", cmp.Or(r.Leader, "none known"))
	f.addIf(r.Term > 0, "log", "term %d, committed %d, applied %d", r.Term, r.Commit, r.Applied)
	f.addIf(r.Term > 0, "leases", "%d (%d live, %d overdue); %d reaped so far", r.Leases, r.LiveLeases, r.OverdueLeases, r.ReapedLeases)
	f.addIf(!r.CertificateExpiry.IsZero(), "certificate", "valid until %s", r.CertificateExpiry.Format(time.RFC3339))
	f.addIf(r.UnloadedLeases > 0, "loading", "%d leases to go; all are served meanwhile", r.UnloadedLeases)
	f.addIf(r.SlowApplies > 0, "slow applies", "%d; the last at %s", r.SlowApplies, r.LastSlowApply)
	f.addIf(r.DroppedLogLines > 0, "log output", "%d lines dropped", r.DroppedLogLines)
	for _, aside := range r.SetAside {
		f.addIf(true, "set aside", "%s (%d bytes; serve --purge-set-aside deletes it)", aside.Path, aside.Bytes)
	}
	var tables []string
	if m := r.TLSMigration; m != nil {
		f.add("move to TLS", m.Summary())
		tables = migrationTables(m)
	}
	if len(r.Latencies) > 0 {
		tables = slices.Concat(tables, []string{""}, latencyTable(r.Latencies))
	}
	return append(table(f), tables...)
}

// migrationTables lists what each node accepts, and who calls in plaintext. An empty line comes
// before each table.
func migrationTables(m *client.TLSMigration) []string {
	nodes, callers := [][]string{{"NODE", "ACCEPTS", "PROBLEM"}}, [][]string{{"PLAINTEXT CALLER", "KIND", "FROM", "SEEN"}}
	for _, n := range m.Nodes {
		nodes = append(nodes, []string{n.Name, n.Accepts, n.Problem})
	}
	for _, c := range m.Callers {
		callers = append(callers, []string{c.Name, c.Kind, c.Address, c.Seen()})
	}
	lines := append([]string{""}, table(nodes)...)
	if len(m.Callers) > 0 {
		lines = slices.Concat(lines, []string{""}, table(callers))
	}
	if m.MoreCallers {
		lines = append(lines, "There are more plaintext callers than are listed.")
	}
	return lines
}

func latencyTable(latencies []client.Latency) []string {
	rows := [][]string{{"LAST MINUTE", "COUNT", "MEAN", "P50 <=", "P99 <=", "MAX <=", "UNDER WAY"}}
	for _, l := range latencies {
		name := strings.TrimSpace(strings.ReplaceAll(l.Stage, "_", " ") + " " + l.Of)
		times := each([]float64{l.MeanSeconds, l.P50Seconds, l.P99Seconds, l.MaxSeconds, l.RunningSeconds}, vitals.FormatSeconds)
		rows = append(rows, append([]string{name, strconv.FormatUint(l.Count, 10)}, times...))
	}
	return table(rows)
}
