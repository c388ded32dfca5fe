package main

import (
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode/client"
)

func (a *app) policyCommand() *cobra.Command {
	var (
		given                      membership.Policy
		members, zones, lastResort ruleList
	)
	cmd := &cobra.Command{
		Use:   "policy",
		Short: "Show or change how the cluster looks after its own membership",
		Long: `Show the policy. Each flag that is given changes one rule, and leaves the others
as they are. Zero, "none" for a list, or --open=false switches a rule off.`,
		Example: `  quorate policy
  quorate policy --open --voters 3 --dead-after 5m
  quorate policy --leader-zones east,west --last-resort tiebreaker
  quorate policy --open=false --leader-zones none`,
		Args: takes(0, 0),
	}
	flags := cmd.Flags()
	flags.BoolVar(&given.Open, "open", false, "admit any node that can connect")
	flags.IntVar(&given.Voters, "voters", 0, "keep `N` voters, spread over zones, and the rest as learners")
	flags.DurationVar(&given.DeadAfter, "dead-after", 0, "give a learner the vote of a voter that is silent for this long")
	flags.DurationVar(&given.RemoveAfter, "remove-after", 0, "remove a member that is silent for this long")
	flags.Var(&members, "leader-members", "prefer these `NAMES` as leader, in order")
	flags.Var(&zones, "leader-zones", "prefer a leader in these `ZONES`, in order, after --leader-members")
	flags.Var(&lastResort, "last-resort", "let these `NAMES` lead only while no other voter can")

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
			members.update(&policy.LeaderMembers)
			zones.update(&policy.LeaderZones)
			lastResort.update(&policy.LastResort)
		})
		return a.printResult(newPolicyReport(policy), err)
	})
	return cmd
}

// ruleList is a flag for one of the policy's lists.
type ruleList struct{ list }

func (l *ruleList) Set(text string) error {
	if len(splitList(text)) == 0 {
		return errors.New("the list is empty; give its items, or none to switch the rule off")
	}
	return l.list.Set(text)
}

// update sets the policy's list, if the flag was given. "None" or "off" empties it.
func (l *ruleList) update(rule *string) {
	switch text := l.String(); strings.ToLower(text) {
	case "":
	case "none", "off":
		*rule = ""
	default:
		*rule = text
	}
}

type policyReport struct {
	Open               bool     `json:"open"`
	Voters             int      `json:"voters"`
	DeadAfterSeconds   float64  `json:"dead_after_seconds"`
	RemoveAfterSeconds float64  `json:"remove_after_seconds"`
	LeaderMembers      []string `json:"leader_members"`
	LeaderZones        []string `json:"leader_zones"`
	LastResort         []string `json:"last_resort"`
}

func newPolicyReport(p membership.Policy) policyReport {
	items := func(list string) []string { return append([]string{}, splitList(list)...) }
	return policyReport{p.Open, p.Voters, seconds(p.DeadAfter), seconds(p.RemoveAfter), items(p.LeaderMembers), items(p.LeaderZones), items(p.LastResort)}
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
		rule("leader members", len(r.LeaderMembers) > 0, strings.Join(r.LeaderMembers, ", ")),
		rule("leader zones", len(r.LeaderZones) > 0, strings.Join(r.LeaderZones, ", ")),
		rule("last resort", len(r.LastResort) > 0, strings.Join(r.LastResort, ", ")),
	})
}
