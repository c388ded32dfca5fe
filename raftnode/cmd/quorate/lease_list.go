package main

import (
	"context"
	"iter"

	"github.com/spf13/cobra"

	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/raftnode/client"
)

func (a *app) leaseListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List the leases, newest first",
		Long: `List the leases, newest first. One that is overdue has no time remaining.

Leases are fetched and printed a page at a time, and --timeout applies to each
page. Every lease that exists throughout is listed once.`,
		Example: "  quorate lease list | head",
		Args:    takes(0, 0),
	}
	cmd.RunE = a.withClient(func(_ context.Context, c *client.Client, _ []string) error {
		list := func(ctx context.Context) iter.Seq2[lease.Lease, error] { return c.Leases().List(ctx, 0) }
		return printListing[leasesReport](&a.console, whileProgressing(cmd.Context(), a.timeout, list, newLeaseReport))
	})
	return cmd
}

func (a *app) leaseKeysCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "keys ID",
		Short:   "List the keys that would be deleted with a lease",
		Example: "  quorate lease keys 17",
		Args:    takes(1, 1),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			id, err := lease.ParseID(args[0])
			if err != nil {
				return usageError{err}
			}
			keys, err := c.Leases().Keys(ctx, id)
			return a.printResult(leaseKeysReport(each(keys, newListedKey)), err)
		}),
	}
}

func (leaseReport) size() int { return 0 }

type leasesReport []leaseReport

func (leases leasesReport) lines() []string {
	rows := [][]string{{"ID", "TTL", "REMAINING"}}
	for _, r := range leases {
		rows = append(rows, []string{r.ID.String(), duration(r.TTLSeconds), duration(r.RemainingSeconds)})
	}
	return table(rows)
}

// listedKey is a key as the command prints it. One that is not UTF-8 is as in [entryReport].
type listedKey struct {
	Key       *string `json:"key"`
	KeyBase64 []byte  `json:"key_base64,omitempty"`

	key string
}

func newListedKey(key string) listedKey {
	k := listedKey{key: key}
	k.Key, k.KeyBase64 = textOrBytes([]byte(key))
	return k
}

type leaseKeysReport []listedKey

func (keys leaseKeysReport) lines() []string {
	return each(keys, func(k listedKey) string { return literal(k.key) })
}
