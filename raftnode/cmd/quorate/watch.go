package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode/client"
)

func (a *app) watchCommand() *cobra.Command {
	return group("watch", "Follow changes as they happen", a.watchKeysCommand(), &cobra.Command{
		Use:   "members",
		Short: "Print the roster, and then every change to it",
		Long: `Print the roster, and then every change to it, until interrupted. It carries on
through changes of leader and outages. It has no time limit unless --timeout is given.`,
		Example: "  quorate watch members --json",
		Args:    takes(0, 0),
		PreRun: func(cmd *cobra.Command, _ []string) {
			if !cmd.Flags().Changed("timeout") {
				a.timeout = 0
			}
		},
		RunE: a.withClient(func(ctx context.Context, c *client.Client, _ []string) error {
			for event, err := range c.Members().Watch(ctx) {
				if errors.Is(ctx.Err(), context.Canceled) {
					return nil
				}
				if err == nil {
					err = a.print(newEventReport(event, time.Now()))
				}
				if err != nil {
					return fmt.Errorf("watch the members: %w", err)
				}
			}
			return errors.New("watch the members: the server ended the stream")
		}),
	})
}

type eventReport struct {
	Type    membership.EventType `json:"type"`
	Version uint64               `json:"version"`
	Joint   bool                 `json:"joint"`
	Leader  string               `json:"leader"`
	Member  *memberReport        `json:"member,omitzero"`
	Members []memberReport       `json:"members,omitzero"`
	Goal    []targetReport       `json:"goal,omitzero"`

	roster rosterReport
	seen   time.Time
}

func newEventReport(e membership.Event, seen time.Time) eventReport {
	roster := newRosterReport(e.Roster)
	r := eventReport{Type: e.Type, Version: roster.Version, Joint: roster.Joint, Leader: roster.Leader, roster: roster, seen: seen}
	switch {
	case e.Type == membership.EventRoster:
		r.Members, r.Goal = roster.Members, roster.Goal
	case e.Type == membership.EventGoal:
		r.Goal = roster.Goal
	case e.Member.Name != "":
		r.Member = new(newMemberReport(e.Member, e.Roster.Leader))
	}
	return r
}

func (r eventReport) lines() []string {
	var what string
	switch {
	case r.Type == membership.EventRoster:
		return append(r.roster.lines(), "")
	case r.Type == membership.EventGoal:
		what = describeGoal(r.Goal)
	case r.Type == membership.EventLeader:
		what = cmp.Or(r.Leader, "none")
	case r.Type == membership.EventJoint && r.Joint:
		what = "a change of voters has begun"
	case r.Type == membership.EventJoint:
		what = "the change of voters is made"
	case r.Member == nil:
	case r.Type == membership.EventHealth:
		what = r.Member.Name + " is " + r.Member.health()
	case r.Member.Role == membership.Observer:
		what = r.Member.Name + ", observer"
	default:
		what = fmt.Sprintf("%s, %v at %s", r.Member.Name, r.Member.Role, r.Member.Address)
	}
	return []string{fmt.Sprintf("%s  %-7s  %s", r.seen.Format(time.TimeOnly), r.Type, what)}
}
