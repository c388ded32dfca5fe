//go:build unix

package main

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func TestTabCompletesMembersAndRunningOperations(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "app-0")
	c.ok("add", "app-1", "--key", "ticket-7", "--no-wait")
	c.ok("add", "app-2", "--key", "t$(reboot)", "--no-wait")
	c.ok("add", "app-0", "--key", "through")
	for line, want := range map[string]string{
		"remove a":         "app-0\n:4\n",
		"replace app-0 a":  ":4\n",
		"cancel t":         "ticket-7\n:4\n",
		"members --role v": "voter\nlearner\nobserver\n:4\n",
		"serve --dir d":    ":16\n",
	} {
		env := c.env()
		env["QUORATE_TIMEOUT"] = patience.String()
		if got := begin(t, env, "", strings.Fields("__complete "+line)...).exits(0).stdout.String(); got != want {
			t.Errorf("%q completes to %q, want %q", line, got, want)
		}
	}
	begin(t, nil, "", "completion", "bash").exits(0).shows("__start_quorate")
}

func TestEveryCommandsHelpHasAnExampleOfItself(t *testing.T) {
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		if !strings.Contains(cmd.Example, cmd.CommandPath()+" ") && !strings.Contains(cmd.Example+"\n", cmd.CommandPath()+"\n") {
			t.Errorf("%s has no example", cmd.CommandPath())
		}
		begin(t, nil, "", append([]string{"help"}, strings.Fields(cmd.CommandPath())[1:]...)...).exits(0).shows(cmd.Example)
		for _, sub := range cmd.Commands() {
			visit(sub)
		}
	}
	visit(new(app).rootCommand())
	begin(t, nil, "", "help", "membres").exits(exitUsage, "did you mean members?").prints("")
}
