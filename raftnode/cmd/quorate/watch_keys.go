package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/raftnode/client"
)

func (a *app) watchKeysCommand() *cobra.Command {
	var (
		after   uint64
		listing bool
		options []kv.WatchOption
	)
	cmd := &cobra.Command{
		Use:   "keys [PREFIX]",
		Short: "Print every change to the keys that start with a prefix",
		Long: `Print every change to the keys that start with a prefix, until interrupted. It
carries on through changes of leader and outages, and fails rather than skip a
change. It has no time limit unless --timeout is given.`,
		Example: `  quorate watch keys svc/web/ --list
  quorate watch keys svc/web/ --after 4711 --json`,
		Args: takes(0, 1),
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if !cmd.Flags().Changed("timeout") {
				a.timeout = 0
			}
			if !cmd.Flags().Changed("after") {
				return nil
			}
			if options = append(options, kv.After(after)); listing {
				return usagef("give --after or --list, not both")
			}
			return nil
		},
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) (err error) {
			prefix := strings.Join(args, "") // There is at most one argument.
			if listing {
				after, err = a.printListing(ctx, c.KV(), prefix)
				options = append(options, kv.After(after))
			}
			if err == nil {
				err = a.printUpdates(ctx, c.KV(), prefix, options)
			}
			if errors.Is(ctx.Err(), context.Canceled) {
				return nil
			}
			return err
		}),
	}
	cmd.Flags().Uint64Var(&after, "after", 0, "start with the first change after `REVISION`")
	cmd.Flags().BoolVar(&listing, "list", false, "first print the keys that exist")
	return cmd
}

// printListing prints the keys under prefix, and returns the revision of that listing.
func (a *app) printListing(ctx context.Context, keys *kv.Manager, prefix string) (revision uint64, err error) {
	for page, err := range keys.Pages(ctx, prefix) {
		if err != nil {
			return 0, err
		}
		revision = page.Revision
		for _, entry := range page.Entries {
			if err := a.print(keyEventReport{Type: "entry", entryReport: newEntryReport(entry)}); err != nil {
				return 0, err
			}
		}
	}
	return revision, nil
}

func (a *app) printUpdates(ctx context.Context, keys *kv.Manager, prefix string, options []kv.WatchOption) error {
	watching := false
	var resume uint64
	for update, err := range keys.Watch(ctx, prefix, options...) {
		if err != nil {
			return err
		}
		var reports []report
		if len(update.Events) == 0 {
			resume = update.Revision
		}
		if update.Interrupted != nil {
			reports = append(reports, watchStateReport{"interrupted", resume, update.Interrupted.Error()})
		} else if !watching {
			reports = append(reports, watchStateReport{Type: "watching", Resume: resume})
		}
		watching = update.Interrupted == nil
		for i, event := range update.Events {
			// resume, the revision to pass to --after on a restart, advances only with a revision's
			// last event. A script that stops reading before that event must get the whole revision
			// again.
			if i == len(update.Events)-1 {
				resume = update.Revision
			}
			reports = append(reports, keyEventReport{string(event.Type), newEntryReport(event.Entry), new(resume)})
		}
		for _, r := range reports {
			if err := a.print(r); err != nil {
				return err
			}
		}
	}
	return nil
}

type keyEventReport struct {
	Type string `json:"type"`
	entryReport
	Resume *uint64 `json:"resume,omitempty"`
}

func (r keyEventReport) lines() []string {
	line := fmt.Sprintf("%d  %-6s  %s", r.Revision, r.Type, literal(r.entry.Key))
	switch {
	case r.Type != string(kv.EventDelete):
		line += "  " + literal(string(r.entry.Value))
	case r.Lease != 0:
		line += fmt.Sprintf("  (lease %v ended)", r.Lease)
	}
	return []string{line}
}

type watchStateReport struct {
	Type   string `json:"type"`
	Resume uint64 `json:"resume"`
	Reason string `json:"reason,omitempty"`
}

func (r watchStateReport) lines() []string {
	if r.Reason != "" {
		return []string{r.Reason}
	}
	return []string{fmt.Sprint("watching after revision ", r.Resume)}
}
