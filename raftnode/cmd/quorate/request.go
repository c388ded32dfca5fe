package main

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode/client"
)

// submitter starts one kind of membership operation.
type submitter func(ctx context.Context, m *membership.Manager, args []string, options []membership.Option) (*membership.Operation, error)

// operationCommand adds to cmd the flags and the body that all commands which start a membership
// operation share.
func (a *app) operationCommand(cmd *cobra.Command, submit submitter) *cobra.Command {
	var (
		key, reason    string
		dryRun, noWait bool
	)
	flags := cmd.Flags()
	flags.StringVar(&key, "key", "", "name the operation, so that repeating the command under that `KEY` changes nothing")
	flags.StringVar(&reason, "reason", "", "record why, as `TEXT` that a removed member is told")
	flags.BoolVar(&dryRun, "dry-run", false, "say what would happen, and change nothing")
	flags.BoolVar(&noWait, "no-wait", false, "return once the request is accepted")

	cmd.RunE = a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
		options := []membership.Option{membership.WithKey(key), membership.WithReason(reason)}
		if dryRun {
			options = append(options, membership.DryRun())
		}
		op, err := submit(ctx, c.Members(), args, options)
		switch {
		case err != nil:
			return err
		case dryRun:
			return a.showOperation(ctx, op)
		case noWait:
			status, err := op.Status(ctx)
			if err != nil {
				return stateUnknown(op.Key, err)
			}
			return a.printOutcome(status)
		}
		return a.awaitOperation(ctx, op)
	})
	return cmd
}

func (a *app) addCommand() *cobra.Command {
	var learner bool
	cmd := a.operationCommand(&cobra.Command{
		Use:   "add NAME",
		Short: "Add a voter or a learner",
		Long: `Add a member, as a voter unless --learner is given. Its node may be started
before or after. It gets a vote only once it has caught up.`,
		Example: `  quorate add app-3
  quorate add standby-1 --learner --key ticket-4711`,
		Args: takes(1, 1),
	}, func(ctx context.Context, m *membership.Manager, args []string, options []membership.Option) (*membership.Operation, error) {
		if err := a.checkNewcomer(ctx, m, args[0]); err != nil {
			return nil, err
		}
		if learner {
			options = append(options, membership.AsLearner())
		}
		return m.Add(ctx, args[0], options...)
	})
	cmd.Flags().BoolVar(&learner, "learner", false, "give it the log and no vote")
	return cmd
}

// memberCommand returns a command that starts an operation on one existing member.
func (a *app) memberCommand(name, short, exampleArgs string,
	start func(*membership.Manager, context.Context, string, ...membership.Option) (*membership.Operation, error),
) *cobra.Command {
	cmd := &cobra.Command{Use: name + " NAME", Short: short, Example: "  quorate " + name + " " + exampleArgs, Args: takes(1, 1)}
	return a.operationCommand(cmd, func(ctx context.Context, m *membership.Manager, args []string, options []membership.Option) (*membership.Operation, error) {
		return start(m, ctx, args[0], options...)
	})
}

func (a *app) replaceCommand() *cobra.Command {
	return a.operationCommand(&cobra.Command{
		Use:   "replace OLD NEW",
		Short: "Put a newcomer in a member's place",
		Long: `Give NEW the role of OLD, which keeps it until NEW has caught up, and then leaves.
If both are the same name, another disk takes that member's place.`,
		Example: `  quorate replace app-1 app-3 --dry-run
  quorate replace app-1 app-3 --timeout 10m`,
		Args: takes(2, 2),
	}, func(ctx context.Context, m *membership.Manager, args []string, options []membership.Option) (*membership.Operation, error) {
		if err := a.checkNewcomer(ctx, m, args[1]); err != nil {
			return nil, err
		}
		return m.Replace(ctx, args[0], args[1], options...)
	})
}

func (a *app) setCommand() *cobra.Command {
	var voters, learners list
	cmd := a.operationCommand(&cobra.Command{
		Use:   "set --voters NAME,... [--learners NAME,...]",
		Short: "State all the voters and learners",
		Long: `Ask for exactly these voters and learners. Once every newcomer has caught up, the
voters change in one step, and whoever is not listed leaves: with no --learners,
every learner does.`,
		Example: "  quorate set --voters app-0,app-1,app-2 --learners standby-1",
		Args:    takes(0, 0),
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if !cmd.Flags().Changed("voters") {
				return usagef("--voters is required")
			}
			return nil
		},
	}, func(ctx context.Context, m *membership.Manager, _ []string, options []membership.Option) (*membership.Operation, error) {
		if err := cmp.Or(a.checkList(ctx, m, voters), a.checkList(ctx, m, learners)); err != nil {
			return nil, err
		}
		return m.Set(ctx, voters, learners, options...)
	})
	cmd.Flags().Var(&voters, "voters", "all the voters, as `NAME,...` (required)")
	cmd.Flags().Var(&learners, "learners", "all the learners, as `NAME,...`")
	return cmd
}
