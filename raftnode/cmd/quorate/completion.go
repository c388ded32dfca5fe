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

// completionTimeout is how long shell completion may wait for the cluster.
const completionTimeout = 2 * time.Second

// lister fetches candidates for shell completion from the cluster.
type lister func(context.Context, *client.Client) ([]string, error)

// offerCompletions sets up shell completion for the commands' arguments and flags.
func (a *app) offerCompletions(root *cobra.Command) {
	root.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)
	_ = root.MarkPersistentFlagDirname("certs")
	for _, cmd := range root.Commands() {
		// The errors are ignored: they only mean that the command has no such flag.
		_, _ = cmd.MarkFlagDirname("dir"), cmd.RegisterFlagCompletionFunc("value-file", anyFile)
		switch cmd.Name() {
		case "remove", "replace", "promote", "demote", "transfer":
			cmd.ValidArgsFunction = a.completeFrom(serverNames, false)
		case "can-stop":
			cmd.ValidArgsFunction = a.completeFrom(serverNames, true)
		case "op", "cancel":
			cmd.ValidArgsFunction = a.completeFrom(runningKeys, false)
		case "backup", "inspect", "restore", "import", "lock", "txn":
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

// completeFrom returns a function that completes a command's first argument, or every argument
// if repeated is set. It offers nothing if the cluster does not answer.
func (a *app) completeFrom(ask lister, repeated bool) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) (words []string, _ cobra.ShellCompDirective) {
		if (repeated || len(args) == 0) && a.env.fill(cmd.Flags()) == nil {
			if !cmd.Flags().Changed("timeout") {
				a.timeout = completionTimeout
			}
			_ = a.withClient(func(ctx context.Context, c *client.Client, _ []string) (err error) {
				words, err = ask(ctx, c)
				return err
			})(cmd, nil)
		}
		return slices.DeleteFunc(words, func(word string) bool {
			return !strings.HasPrefix(word, typed) || slices.Contains(args, word) || !isShellWord(word)
		}), cobra.ShellCompDirectiveNoFileComp
	}
}

// isShellWord reports whether text has no character that is special to a shell. Other text
// is not offered, because a shell may expand the completions that it is given.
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
