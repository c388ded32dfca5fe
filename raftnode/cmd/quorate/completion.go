package main

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode/client"
)

// completionBound is how long a press of Tab may wait for the cluster.
const completionBound = 2 * time.Second

// lister asks the cluster for the words that could come next.
type lister func(context.Context, *client.Client) ([]string, error)

// offerCompletions teaches the shells what the commands' arguments and flags take.
func (a *app) offerCompletions(root *cobra.Command) {
	root.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)
	_ = root.MarkPersistentFlagDirname("certs")
	for _, cmd := range root.Commands() {
		// These fail for a command that has no such flag.
		_, _ = cmd.MarkFlagDirname("dir"), cmd.RegisterFlagCompletionFunc("value-file", anyFile)
		switch cmd.Name() {
		case "remove", "replace", "promote", "demote", "transfer":
			cmd.ValidArgsFunction = a.completing(serverNames, false)
		case "can-stop":
			cmd.ValidArgsFunction = a.completing(serverNames, true)
		case "op", "cancel":
			cmd.ValidArgsFunction = a.completing(runningKeys, false)
		case "backup", "inspect", "restore", "import", "lock":
			cmd.ValidArgsFunction = anyFile
		case "members":
			_ = cmd.RegisterFlagCompletionFunc("role", oneOf("voter", "learner", "observer"))
		case "certs":
			_ = cmd.RegisterFlagCompletionFunc("role", oneOf("peer", "operator", "client"))
		}
	}
}

var anyFile = cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)

func oneOf(words ...string) cobra.CompletionFunc {
	return cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)
}

// completing completes a command's first argument, or if repeated, any. Where the
// cluster does not answer, it offers nothing.
func (a *app) completing(ask lister, repeated bool) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) (words []string, _ cobra.ShellCompDirective) {
		if (repeated || len(args) == 0) && a.env.fill(cmd.Flags()) == nil {
			if !cmd.Flags().Changed("timeout") {
				a.timeout = completionBound
			}
			_ = a.asking(func(ctx context.Context, c *client.Client, _ []string) (err error) {
				words, err = ask(ctx, c)
				return err
			})(cmd, nil)
		}
		return slices.DeleteFunc(words, func(word string) bool {
			return !strings.HasPrefix(word, typed) || slices.Contains(args, word) || !isShellWord(word)
		}), cobra.ShellCompDirectiveNoFileComp
	}
}

// isShellWord reports whether text means only itself to a shell, which may expand
// what it is offered.
func isShellWord(text string) bool {
	return text == escape(text) && !strings.ContainsAny(text, " `$\\\"'(){}[]<>|&;*?!~#") && !strings.HasPrefix(text, "-")
}

func serverNames(ctx context.Context, c *client.Client) ([]string, error) {
	roster, err := c.Members().List(ctx, membership.Stale(), membership.ServersOnly())
	return each(roster.Members, func(m membership.Member) string { return m.Name }), err
}

func runningKeys(ctx context.Context, c *client.Client) ([]string, error) {
	statuses, err := c.Members().Operations(ctx)
	statuses = slices.DeleteFunc(statuses, func(s membership.Status) bool { return s.State != membership.Running })
	return each(statuses, func(s membership.Status) string { return s.Key }), err
}
