package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/raftnode/client"
)

func (a *app) historyCommand() *cobra.Command {
	return group("history", "Show, limit and trim the history of the keys", a.historyShowCommand(), a.historyRetainCommand(), a.historyTrimCommand())
}

func (a *app) historyShowCommand() *cobra.Command {
	var from readFlags
	cmd := &cobra.Command{
		Use:     "show",
		Short:   "Show which revisions can be read, and how much history is kept",
		Example: "  quorate history show",
		Args:    takes(0, 0),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, _ []string) error {
			history, err := readWithStaleHint(ctx, a, c, from.stale, func() (kv.History, error) { return c.KV().History(ctx, from.options()...) })
			return a.printResult(newHistoryReport(history), err)
		}),
	}
	cmd.Flags().BoolVar(&from.stale, "stale", false, staleUsage)
	return cmd
}

func (a *app) historyRetainCommand() *cobra.Command {
	var (
		retention kv.Retention
		mebibytes uint32
	)
	cmd := &cobra.Command{
		Use:   "retain --age DURATION --size-mib N",
		Short: "Set how much history the cluster keeps",
		Long: `Set how much history the cluster keeps. A change is dropped once it is past either
limit. Both flags are required, because the rule is replaced whole. Zero is the
default: an hour, and 256 MiB.`,
		Example: "  quorate history retain --age 1d --size-mib 1024",
		Args:    takes(0, 0),
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if !cmd.Flags().Changed("age") || !cmd.Flags().Changed("size-mib") {
				return usagef(`give both --age and --size-mib; "quorate history show" has the present limits`)
			}
			return nil
		},
		RunE: a.withClient(func(ctx context.Context, c *client.Client, _ []string) error {
			retention.Bytes = int64(mebibytes) << 20
			return a.printHistoryAfter(ctx, c, c.KV().SetRetention(ctx, retention))
		}),
	}
	cmd.Flags().DurationVar(&retention.Age, "age", 0, "keep a change for this long")
	cmd.Flags().Uint32Var(&mebibytes, "size-mib", 0, "keep at most `N` MiB of changes")
	commandLineOnly(cmd.Flags(), "age", "size-mib")
	return cmd
}

func (a *app) historyTrimCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "trim REVISION",
		Short: "Drop the history before a revision",
		Long: `Drop the history before a revision, for good, and sooner than the cluster would by
itself. No key changes. A watch that is behind the revision may fail.`,
		Example: "  quorate history trim 4711",
		Args:    takes(1, 1),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			oldest, err := parseCount(args[0], 64)
			if err != nil {
				return usagef("%.64q is not a revision: %w", args[0], err)
			}
			return a.printHistoryAfter(ctx, c, c.KV().TrimHistory(ctx, oldest))
		}),
	}
}

// printHistoryAfter prints the history, unless the change that came before it failed with err.
func (a *app) printHistoryAfter(ctx context.Context, c *client.Client, err error) error {
	if err != nil {
		return err
	}
	history, err := c.KV().History(ctx)
	if err != nil {
		return fmt.Errorf("the change was made, but its result cannot be shown: %w", err)
	}
	return a.print(newHistoryReport(history))
}

type historyReport struct {
	Oldest           uint64  `json:"oldest"`
	Latest           uint64  `json:"latest"`
	Bytes            int64   `json:"bytes"`
	RetentionSeconds float64 `json:"retention_seconds"`
	RetentionBytes   int64   `json:"retention_bytes"`
}

func newHistoryReport(h kv.History) historyReport {
	return historyReport{h.Oldest, h.Latest, h.Bytes, seconds(h.Retention.Age), h.Retention.Bytes}
}

func (r historyReport) lines() []string {
	return table(fields{
		{"revisions", fmt.Sprintf("%d to %d", r.Oldest, r.Latest)},
		{"size", fmt.Sprintf("%d bytes", r.Bytes)},
		{"retention", fmt.Sprintf("%s, and at most %.10g MiB", duration(r.RetentionSeconds), float64(r.RetentionBytes)/(1<<20))},
	})
}
