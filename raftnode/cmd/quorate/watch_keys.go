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
		after             uint64
		listing, previous bool
		options           []kv.WatchOption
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
			if previous {
				options = append(options, kv.WithPrevious())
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
	cmd.Flags().BoolVar(&previous, "previous", false, "also print the value that each change replaced")
	commandLineOnly(cmd.Flags(), "previous")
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
	p := updatePrinter{app: a, unit: "revision"}
	for u, err := range keys.Watch(ctx, prefix, options...) {
		if err == nil {
			err = p.printUpdate(u.Revision, u.Interrupted, len(u.Events), func(i int, resume uint64) report {
				event := u.Events[i]
				r := keyEventReport{Type: string(event.Type), entryReport: newEntryReport(event.Entry), Resume: &resume}
				if event.Previous != nil {
					r.Previous = entriesReport{newEntryReport(*event.Previous)}
				}
				return r
			})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// updatePrinter prints the updates of one watch, of keys or of a machine.
type updatePrinter struct {
	*app
	// unit is what the watch's updates are numbered by.
	unit     string
	watching bool
	// resume is the number to pass to --after on a restart. It advances only with an update's last event. A
	// script that stops reading before that event must get the whole update again.
	resume uint64
}

func (p *updatePrinter) printUpdate(at uint64, interrupted error, events int, event func(i int, resume uint64) report) (err error) {
	if events == 0 {
		p.resume = at
	}
	if interrupted != nil {
		err = p.print(watchStateReport{"interrupted", p.resume, interrupted.Error(), p.unit})
	} else if !p.watching {
		err = p.print(watchStateReport{"watching", p.resume, "", p.unit})
	}
	p.watching = interrupted == nil
	for i := 0; i < events && err == nil; i++ {
		if i == events-1 {
			p.resume = at
		}
		err = p.print(event(i, p.resume))
	}
	return err
}

type keyEventReport struct {
	Type string `json:"type"`
	entryReport
	Resume   *uint64       `json:"resume,omitempty"`
	Previous entriesReport `json:"previous,omitempty"`
}

func (r keyEventReport) lines() []string {
	line := fmt.Sprintf("%d  %-6s  %s", r.Revision, r.Type, literal(r.entry.Key))
	switch {
	case r.Type != string(kv.EventDelete):
		line += "  " + literal(string(r.entry.Value))
	case r.Lease != 0:
		line += fmt.Sprintf("  (lease %v ended)", r.Lease)
	}
	for _, previous := range r.Previous {
		line += "  (was " + literal(string(previous.entry.Value)) + ")"
	}
	return []string{line}
}

type watchStateReport struct {
	Type   string `json:"type"`
	Resume uint64 `json:"resume"`
	Reason string `json:"reason,omitempty"`

	unit string
}

func (r watchStateReport) lines() []string {
	if r.Reason != "" {
		return []string{r.Reason}
	}
	return []string{fmt.Sprintf("watching after %s %d", r.unit, r.Resume)}
}
