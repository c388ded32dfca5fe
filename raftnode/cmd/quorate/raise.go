package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode/client"
)

func (a *app) raiseVersionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "raise-version VERSION",
		Short: "Raise the version of the program's state machine, for good",
		Long: `Make the cluster run at least this version of its program's state machine. It is
the last step of an upgrade, and cannot be undone: older builds are refused from
then on. It is safe to repeat.

It fails while any voter or learner lacks the version, even one that is down.
The error names those members, and "quorate members" shows their versions.`,
		Example: "  quorate raise-version 2",
		Args: func(cmd *cobra.Command, args []string) error {
			err := takes(1, 1)(cmd, args)
			if err == nil {
				_, err = parseMachineVersion(args[0])
			}
			return err
		},
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			asked, _ := parseMachineVersion(args[0])
			if err := c.RaiseVersion(ctx, asked); err != nil {
				return err
			}
			roster, err := c.Members().List(ctx, membership.ServersOnly())
			if err != nil {
				return fmt.Errorf("the version is now at least %d, but it could not be read back: %w", asked, err)
			}
			return a.print(raiseReport{roster.Machine, roster.MachineVersion, asked})
		}),
	}
}

func parseMachineVersion(text string) (int, error) {
	n, err := parseCount(strings.TrimPrefix(strings.ToLower(strings.TrimSpace(text)), "v"), 31)
	if err != nil || n == 0 {
		return 0, fmt.Errorf(`%.64q is not a version of the machine: write a whole number from 1, as under MACHINE in "quorate members"`, text)
	}
	return int(n), nil
}

type raiseReport struct {
	Machine        string `json:"machine"`
	MachineVersion int    `json:"machine_version"`

	asked int
}

func (r raiseReport) lines() []string {
	text := "the cluster runs " + rsm.DescribeMachine(r.Machine, uint32(r.MachineVersion))
	if r.asked < r.MachineVersion {
		text += "; a version is never lowered"
	}
	return []string{text}
}
