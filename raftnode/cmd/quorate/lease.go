package main

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/raftnode/client"
)

func (a *app) leaseCommand() *cobra.Command {
	return group("lease", "Grant, renew, show, list and revoke leases",
		a.grantCommand(),
		a.leaseIDCommand("renew", "Start a lease's TTL again", (*lease.Manager).Renew),
		a.leaseIDCommand("show", "Show how long a lease has left", (*lease.Manager).Lookup),
		a.leaseListCommand(),
		a.leaseKeysCommand(),
		a.leaseIDCommand("revoke", "End a lease now, and delete its keys", revoke))
}

func (a *app) grantCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "grant TTL",
		Short: "Create a lease",
		Long: `Create a lease that ends after TTL unless it is renewed. A TTL is a number of
seconds or a duration such as 500ms, 1h30m or 30d, from 100ms to 366 days.`,
		Example: `  quorate lease grant 10
  id=$(quorate lease grant 5m --json | jq -r .id)`,
		Args: takes(1, 1),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			ttl, err := parseTTL(args[0])
			if err != nil {
				return err
			}
			l, err := c.Leases().Grant(ctx, ttl)
			return a.printResult(newLeaseReport(l), err)
		}),
	}
}

func (a *app) leaseIDCommand(name, short string, call func(*lease.Manager, context.Context, lease.ID) (lease.Lease, error)) *cobra.Command {
	return &cobra.Command{
		Use:     name + " ID",
		Short:   short,
		Example: "  quorate lease " + name + " 17",
		Args:    takes(1, 1),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			id, err := lease.ParseID(args[0])
			if err != nil {
				return usageError{err}
			}
			l, err := call(c.Leases(), ctx, id)
			return a.printResult(newLeaseReport(l), err)
		}),
	}
}

// revoke ends a lease, and returns it with no time remaining.
func revoke(m *lease.Manager, ctx context.Context, id lease.ID) (lease.Lease, error) { //nolint:revive // It has the shape of a method expression.
	l, err := m.Lookup(ctx, id)
	if err != nil {
		return l, err
	}
	l.Remaining = 0
	return l, m.Revoke(ctx, id)
}

// parseTTL reads a duration, or a bare number of seconds.
func parseTTL(text string) (time.Duration, error) {
	ttl, err := parseDuration(text, time.Second)
	if err != nil {
		return 0, usagef("%.64q is not a TTL: %w", text, err)
	}
	return ttl, nil
}

// parseLeaseID parses a lease ID, and refuses zero. A key put with that ID would have no lease, and
// would never expire.
func parseLeaseID(text string) (lease.ID, error) {
	id, err := lease.ParseID(text)
	if err == nil && id == 0 {
		err = errors.New("no lease has the ID 0")
	}
	return id, err
}

type leaseReport struct {
	ID               lease.ID `json:"id"`
	TTLSeconds       float64  `json:"ttl_seconds"`
	RemainingSeconds float64  `json:"remaining_seconds"`
}

func newLeaseReport(l lease.Lease) leaseReport {
	return leaseReport{l.ID, seconds(l.TTL), seconds(l.Remaining)}
}

func (r leaseReport) lines() []string {
	return table(fields{{"id", r.ID.String()}, {"ttl", duration(r.TTLSeconds)}, {"remaining", duration(r.RemainingSeconds)}})
}
