package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"time"
)

// Some measurements start this program again as a child process, so that a node's
// memory and CPU can be told apart from those of the rest. A child's arguments are
// childCommand and a [childOrder] as JSON. It prints its reports as JSON.
const childCommand = "child"

func isChild(args []string) bool { return len(args) == 2 && args[0] == childCommand }

// A childRole is what a child process runs.
type childRole int

const (
	asIdleCluster childRole = iota
	asLeaseLearner
	asStateLearner
	asServer
	asFleet
	asHeavyCaller
)

// childOrder tells a child process what to run.
type childOrder struct {
	Role       childRole
	Seeds      []string
	CPUProfile string

	// These are for a node. Dir is also an idle cluster's root.
	Name, Dir, Listen string
	// Machine gives a server the machine largeResults.
	Machine bool

	// These are for a fleet of observers. A heavy caller has a Count too, and its case as Name.
	First, Count int
	TTL          time.Duration

	// These are for an idle cluster.
	System    string
	Addresses [maxNodes]string
	Duration  time.Duration
}

// runChildOrder is the body of a child process.
func runChildOrder(ctx context.Context, encoded string) error {
	var order childOrder
	if err := json.Unmarshal([]byte(encoded), &order); err != nil {
		return err
	}
	stopProfile, err := startCPUProfile(order.CPUProfile)
	if err != nil {
		return err
	}
	run := []func(context.Context, childOrder) error{
		asIdleCluster: runIdler, asLeaseLearner: runLearner, asStateLearner: runStateLearner, asServer: runServer, asFleet: runFleet,
		asHeavyCaller: runHeavyCaller,
	}
	return errors.Join(run[order.Role](ctx, order), stopProfile())
}

// A child is a running child process, as its parent sees it.
type child struct {
	cmd     *exec.Cmd
	input   io.WriteCloser
	reports *json.Decoder
}

// spawn starts a child, and does not wait for its first report.
func spawn(ctx context.Context, order childOrder) (*child, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	encoded, err := json.Marshal(order)
	if err != nil {
		return nil, err
	}
	c := &child{cmd: exec.CommandContext(ctx, self, childCommand, string(encoded))} //nolint:gosec // It is this program.
	c.cmd.Stderr = os.Stderr
	if c.input, err = c.cmd.StdinPipe(); err != nil {
		return nil, err
	}
	output, err := c.cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	c.reports = json.NewDecoder(output)
	return c, c.cmd.Start()
}

// runChild runs a child that prints one report and exits, and returns the report.
func runChild[R any](ctx context.Context, order childOrder) (report R, err error) {
	c, err := spawn(ctx, order)
	if err != nil {
		return report, err
	}
	err = c.read(&report)
	return report, errors.Join(err, c.stop())
}

// read waits for the child's next report.
func (c *child) read(report any) error {
	if err := c.reports.Decode(report); err != nil {
		return fmt.Errorf("a child process has not reported: %w", err)
	}
	return nil
}

// stop closes the child's input, and waits for it to exit.
func (c *child) stop() error { return errors.Join(c.input.Close(), c.cmd.Wait()) }

// kill may be repeated, and may follow stop.
func (c *child) kill() {
	_ = c.cmd.Process.Kill()
	_ = c.cmd.Wait()
}
