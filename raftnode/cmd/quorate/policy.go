package main

import (
	"context"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode/client"
)

func (a *app) policyCommand() *cobra.Command {
	var given membership.Policy
	cmd := &cobra.Command{
		Use:   "policy",
		Short: "Show or change how the cluster looks after its own membership",
		Long: `Show the policy. Each flag that is given changes one rule, and leaves the others
as they are. Zero, or --open=false, switches a rule off.`,
		Example: `  quorate policy
  quorate policy --open --voters 3 --dead-after 5m
  quorate policy --open=false`,
		Args: takes(0, 0),
	}
	flags := cmd.Flags()
	flags.BoolVar(&given.Open, "open", false, "admit any node that can connect")
	flags.IntVar(&given.Voters, "voters", 0, "keep `N` voters, spread over zones, and the rest as learners")
	flags.DurationVar(&given.DeadAfter, "dead-after", 0, "give a learner the vote of a voter that is silent for this long")
	flags.DurationVar(&given.RemoveAfter, "remove-after", 0, "remove a member that is silent for this long")

	cmd.RunE = a.withClient(func(ctx context.Context, c *client.Client, _ []string) error {
		policy, err := c.Members().UpdatePolicy(ctx, func(policy *membership.Policy) {
			if flags.Changed("open") {
				policy.Open = given.Open
			}
			if flags.Changed("voters") {
				policy.Voters = given.Voters
			}
			if flags.Changed("dead-after") {
				policy.DeadAfter = given.DeadAfter
			}
			if flags.Changed("remove-after") {
				policy.RemoveAfter = given.RemoveAfter
			}
		})
		return a.printResult(policyReport{policy.Open, policy.Voters, seconds(policy.DeadAfter), seconds(policy.RemoveAfter)}, err)
	})
	return cmd
}

type policyReport struct {
	Open               bool    `json:"open"`
	Voters             int     `json:"voters"`
	DeadAfterSeconds   float64 `json:"dead_after_seconds"`
	RemoveAfterSeconds float64 `json:"remove_after_seconds"`
}

func (r policyReport) lines() []string {
	rule := func(name string, on bool, value string) []string {
		if !on {
			value = "off"
		}
		return []string{name, value}
	}
	return table(fields{
		rule("open", r.Open, "on"),
		rule("voters", r.Voters != 0, strconv.Itoa(r.Voters)),
		rule("dead after", r.DeadAfterSeconds != 0, duration(r.DeadAfterSeconds)),
		rule("remove after", r.RemoveAfterSeconds != 0, duration(r.RemoveAfterSeconds)),
	})
}
