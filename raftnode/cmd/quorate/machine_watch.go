package main

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/quorate/quorate/raftnode/client"
)

func (a *app) machineWatchCommand() *cobra.Command {
	var (
		after            uint64
		listing, escaped bool
		prefix           []byte
		options          []client.WatchOption
	)
	cmd := &cobra.Command{
		Use:   "watch [PREFIX]",
		Short: "Print every change to the machine's keys that start with a prefix",
		Long: `Print every change to the machine's keys that start with a prefix, until
interrupted. It carries on through changes of leader and outages, and fails rather
than skip a change. It has no time limit unless --timeout is given.

The first watch of a machine begins its history: from then on the cluster stores
each of the machine's writes twice, for as long as it keeps the keys' history.

Unless the machine has made the prefix watchable, this takes the permission to
back the cluster up, and so with TLS an operator's certificate.`,
		Example: `  quorate machine watch job/ --list
  quorate machine watch job/ --after 4711 --json`,
		Args: takes(0, 1),
		PreRunE: func(cmd *cobra.Command, args []string) (err error) {
			if !cmd.Flags().Changed("timeout") {
				a.timeout = 0
			}
			if cmd.Flags().Changed("after") {
				if options = append(options, client.After(after)); listing {
					return usagef("give --after or --list, not both")
				}
			}
			prefix, err = parseBytes(strings.Join(args, ""), escaped) // There is at most one argument.
			return err
		},
		RunE: a.withClient(func(ctx context.Context, c *client.Client, _ []string) (err error) {
			if listing {
				after, err = a.printMachineListing(ctx, c, string(prefix))
				options = append(options, client.After(after))
			}
			if err == nil {
				err = a.printMachineUpdates(c.Watch(ctx, string(prefix), options...))
			}
			if errors.Is(ctx.Err(), context.Canceled) {
				return nil
			}
			return err
		}),
	}
	cmd.Flags().Uint64Var(&after, "after", 0, "start with the first change after `POSITION`")
	cmd.Flags().BoolVar(&listing, "list", false, "first print the keys that exist")
	cmd.Flags().BoolVar(&escaped, "escaped", false, escapedUsage)
	return cmd
}

// printMachineListing prints the machine's keys under prefix, and returns the position of that listing.
func (a *app) printMachineListing(ctx context.Context, c *client.Client, prefix string) (position uint64, _ error) {
	listing, err := c.List(ctx, prefix)
	if err != nil {
		return 0, err
	}
	for _, key := range slices.Sorted(maps.Keys(listing.Values)) {
		entry := newMachineKeyReport(client.MachineKey{Key: key, Value: listing.Values[key]})
		if err := a.print(machineEventReport{"entry", listing.Position, entry, nil}); err != nil {
			return 0, err
		}
	}
	return listing.Position, nil
}

func (a *app) printMachineUpdates(updates iter.Seq2[client.Update, error]) error {
	p := updatePrinter{app: a, unit: "position"}
	for u, err := range updates {
		if err == nil {
			err = p.printUpdate(u.Position, u.Interrupted, len(u.Events), func(i int, resume uint64) report {
				e := u.Events[i]
				r := machineEventReport{"put", u.Position, newMachineKeyReport(client.MachineKey{Key: e.Key, Value: e.Value}), &resume}
				if e.Deleted {
					r.Type = "delete"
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

type machineEventReport struct {
	Type     string `json:"type"`
	Position uint64 `json:"position"`
	machineKeyReport
	Resume *uint64 `json:"resume,omitempty"`
}

func (r machineEventReport) lines() []string {
	line := fmt.Sprintf("%d  %-6s  %s", r.Position, r.Type, literal(r.key))
	if r.Type != "delete" {
		line += "  " + literal(string(r.value))
	}
	return []string{line}
}
