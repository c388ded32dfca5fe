package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode/client"
)

func (a *app) opCommand() *cobra.Command {
	var wait bool
	cmd := &cobra.Command{
		Use:   "op KEY",
		Short: "Show an operation, and what it is waiting for",
		Example: `  quorate op ticket-4711
  quorate op ticket-4711 --wait --timeout 1h`,
		Args: takes(1, 1),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			op, err := c.Members().Operation(ctx, args[0])
			switch {
			case err != nil:
				return err
			case wait:
				return a.awaitOperation(ctx, op)
			}
			return a.showOperation(ctx, op)
		}),
	}
	cmd.Flags().BoolVar(&wait, "wait", false, "wait for it to end, and exit with 0 only if it is done")
	return cmd
}

func (a *app) opsCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "ops",
		Short:   "List the operations, oldest first",
		Example: `  quorate ops --json | jq '.[] | select(.state == "running")'`,
		Args:    takes(0, 0),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, _ []string) error {
			statuses, err := c.Members().Operations(ctx)
			return a.printResult(operationsReport(each(statuses, newOperationReport)), err)
		}),
	}
}

func (a *app) cancelCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "cancel KEY",
		Short: "Withdraw a running operation",
		Long: `Withdraw a running operation: its members go back to the roles that they had.
A change of voters that has begun is not undone.`,
		Example: "  quorate cancel ticket-4711",
		Args:    takes(1, 1),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			op, err := c.Members().Cancel(ctx, args[0])
			if err != nil {
				return err
			}
			return a.showOperation(ctx, op)
		}),
	}
}

// showOperation prints an operation's current status. It succeeds whatever the state is.
func (a *app) showOperation(ctx context.Context, op *membership.Operation) error {
	status, err := op.Status(ctx)
	if err != nil {
		return stateUnknown(op.Key, err)
	}
	return a.print(newOperationReport(status))
}

// awaitOperation waits for a membership operation to end, and then prints its last status.
// Meanwhile it prints what the operation is waiting for, whenever a wait is more than brief. It
// succeeds only if the operation is done.
func (a *app) awaitOperation(ctx context.Context, op *membership.Operation) error {
	last, err := a.followOperation(ctx, op)
	if err != nil {
		return a.stoppedWaiting(op.Key, last, err)
	}
	return a.printOutcome(last)
}

func (a *app) followOperation(ctx context.Context, op *membership.Operation) (last membership.Status, _ error) {
	waiting := a.showWaiting()
	defer waiting.stop()
	for status, err := range op.Watch(ctx) {
		if err != nil {
			return last, err
		}
		if last = status; status.State == membership.Running {
			waiting.on(status.WaitingFor)
		}
	}
	return last, nil
}

// printOutcome prints an operation's status, and returns an error if it was superseded or
// cancelled.
func (a *app) printOutcome(last membership.Status) error {
	err := a.print(newOperationReport(last))
	switch {
	case err != nil || last.State == membership.Done || last.State == membership.Running:
		return err
	case last.State == membership.Superseded:
		return fmt.Errorf("the operation %q was superseded by %q", last.Key, last.SupersededBy)
	}
	return fmt.Errorf("the operation %q was %s", last.Key, last.State)
}

func (a *app) stoppedWaiting(key string, last membership.Status, cause error) error {
	advice := fmt.Sprintf("it goes on: follow it with `quorate op %q --wait`, or withdraw it with `quorate cancel %q`", key, key)
	if last.Key == "" {
		return fmt.Errorf("%w\n%s", stateUnknown(key, cause), advice)
	}
	err := fmt.Errorf("%w\nthe operation (%s) is waiting for %s\n%s", cause, last.Request, last.WaitingFor, advice)
	if a.json {
		// Print the operation despite the error, so that a script which gave no --key learns the
		// generated one.
		return errors.Join(err, a.print(newOperationReport(last)))
	}
	return err
}

func stateUnknown(key string, cause error) error {
	return fmt.Errorf("the operation %q was accepted, but its state is not known: %w", key, cause)
}

type operationReport struct {
	Key          string           `json:"key"`
	State        membership.State `json:"state"`
	WaitingFor   string           `json:"waiting_for"`
	Request      string           `json:"request"`
	By           string           `json:"by"`
	Reason       string           `json:"reason"`
	SupersededBy string           `json:"superseded_by"`
	DryRun       bool             `json:"dry_run"`
	Effects      []string         `json:"effects"`
}

func newOperationReport(s membership.Status) operationReport {
	return operationReport{
		Key: s.Key, State: s.State, WaitingFor: s.WaitingFor, Request: s.Request, By: s.By, Reason: s.Reason,
		SupersededBy: s.SupersededBy, DryRun: s.DryRun, Effects: append([]string{}, s.Effects...),
	}
}

func (r operationReport) lines() []string {
	const unchanged = "Nothing was changed."
	if !r.DryRun {
		f := fields{
			{"request", r.Request}, {"state", string(r.State)}, {"waiting for", r.WaitingFor},
			{"superseded by", r.SupersededBy}, {"key", r.Key}, {"by", r.By}, {"reason", r.Reason},
		}
		return table(slices.DeleteFunc(f, func(field []string) bool { return field[1] == "" }))
	}
	lines := []string{"Dry run of " + r.Request + ":"}
	// A dry run leaves By, the requester, empty. So if By is set, --key named an operation that
	// already exists, and the report is of that one.
	if r.By != "" {
		return append(lines, fmt.Sprintf("  the key %q already names this operation, which is %s", r.Key, r.State), unchanged)
	}
	for _, effect := range r.Effects {
		lines = append(lines, "  "+effect)
	}
	if len(r.Effects) == 0 {
		lines = append(lines, "  the goal would stay as it is")
	}
	if r.WaitingFor != "" {
		lines = append(lines, "It would first wait for "+r.WaitingFor)
	}
	return append(lines, unchanged)
}

type operationsReport []operationReport

func (ops operationsReport) lines() []string {
	rows := [][]string{{"KEY", "STATE", "REQUEST", "BY", "NOTE"}}
	for _, op := range ops {
		note := op.Reason
		switch {
		case op.WaitingFor != "":
			note = "waiting for " + op.WaitingFor
		case op.SupersededBy != "":
			note = "superseded by " + op.SupersededBy
		}
		rows = append(rows, []string{op.Key, string(op.State), op.Request, op.By, note})
	}
	return table(rows)
}
