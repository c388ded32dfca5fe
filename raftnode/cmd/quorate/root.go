package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/user"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode/client"
)

const (
	defaultAddress = "127.0.0.1:7400"
	defaultTimeout = 30 * time.Second
)

// process is what the command takes from the operating system.
type process struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	env            environment
}

// app is one run of the command: its standard streams, its environment and its global flags.
type app struct {
	console
	stdin io.Reader
	env   environment

	seeds     list
	cluster   string
	clusterID string
	timeout   time.Duration
	certs     string
	insecure  bool
	// expect is the parsed form of cluster and clusterID.
	expect expectedCluster
}

// run carries out one command line, and returns the exit code.
func run(ctx context.Context, args []string, p process) int {
	a := &app{console: console{stdout: p.stdout, stderr: p.stderr, width: widthOf(p.stderr), interrupted: ctx.Done()}, stdin: p.stdin, env: p.env}
	return a.execute(ctx, a.rootCommand(), args)
}

// execute is [run] for a command tree that has already been built.
func (a *app) execute(ctx context.Context, root *cobra.Command, args []string) int {
	allFlags := cleanValues(root)
	a.offerCompletions(root)
	root.SetArgs(append([]string{}, args...)) // For nil, cobra would read os.Args.
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)

	// An error that occurs before the command's body starts is a usage error.
	begun := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := a.configure(cmd, allFlags)
		begun = err == nil
		return err
	}
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return exitDone
	}
	if !begun {
		err = usageError{err}
	}
	if child, ok := errors.AsType[childError](err); (!ok || child.cause != nil) && !errors.Is(err, errOutputClosed) {
		a.tell("quorate: " + err.Error())
	}
	code := exitCode(err)
	if code == exitUsage {
		a.tell(fmt.Sprintf("See %q.", cmd.CommandPath()+" --help"))
	}
	return code
}

// configure completes the flags of cmd from the environment, and refuses any setting
// that cmd would otherwise ignore. allFlags are the flags of all the commands.
func (a *app) configure(cmd *cobra.Command, allFlags []*pflag.Flag) (err error) {
	if isCobrasOwn(cmd) {
		return nil
	}
	unknown, err := a.env.checkNames(allFlags, cmd.Flags())
	if err := errors.Join(err, a.env.fill(cmd.Flags())); err != nil {
		return err
	}
	if err := a.env.checkDryRun(cmd); err != nil {
		return err
	}
	a.expect.name = a.cluster
	if a.clusterID != "" {
		if a.expect.id, err = membership.ParseID(a.clusterID); err != nil {
			return usagef("--cluster-id (%s): %w", variableOf("cluster-id"), err)
		}
	}
	if len(unknown) > 0 {
		a.tell("quorate: these variables are not settings, and have no effect: " + strings.Join(unknown, ", "))
	}
	return nil
}

// isCobrasOwn reports whether cmd prints help or completions. Those must work in any
// environment, since a shell runs them as it starts.
func isCobrasOwn(cmd *cobra.Command) bool {
	return cmd.HasParent() && slices.Contains([]string{"help", "completion", cobra.ShellCompRequestCmd}, strings.Fields(cmd.CommandPath())[1])
}

func (a *app) rootCommand() *cobra.Command {
	root := group("quorate", "Run and operate a quorate cluster")
	root.Long = `Quorate runs the nodes of a Raft cluster, and manages its members, leases and keys.

Most flags can also come from the environment: --seeds from QUORATE_SEEDS,
--dry-run from QUORATE_DRY_RUN, and so on. A value means the same either way.
Those that choose keys, such as --prefix and --revision, cannot.

Exit codes: 0 done; 1 failed, refused or timed out; 2 wrong usage; 3 no such key,
lease, member or operation; 4 this node or observer was removed; 5 a condition
of put, del or txn does not hold.`
	root.Example = `  quorate serve --dir /var/lib/quorate
  quorate put greeting hello
  quorate --seeds 127.0.0.1:7401,127.0.0.1:7402 members`
	root.SilenceErrors, root.SilenceUsage = true, true
	// Remove cobra's extra "[command]" usage line. A command that has subcommands already says
	// COMMAND in its own.
	root.SetUsageTemplate(strings.Replace(root.UsageTemplate(), "\n  {{.CommandPath}} [command]{{end}}", "{{end}}", 1))
	root.SetHelpCommand(&cobra.Command{
		Use: "help [COMMAND]", Short: "Explain a command", Example: "  quorate help lease grant",
		RunE: func(_ *cobra.Command, args []string) error {
			// Cobra's own help command would exit with 0 for a misspelt command.
			cmd, rest, err := root.Find(args)
			if err == nil && len(rest) > 0 && cmd.HasSubCommands() {
				return cmd.RunE(cmd, rest)
			}
			cmd.InitDefaultHelpFlag()
			return errors.Join(err, cmd.Help())
		},
	})
	help := root.HelpFunc()
	root.SetHelpFunc(func(cmd *cobra.Command, args []string) {
		if a.json { // Standard output is then for JSON alone.
			cmd.SetOut(a.stderr)
		}
		help(cmd, args)
	})

	flags := root.PersistentFlags()
	flags.Var(&a.seeds, "seeds", "where to look for the cluster, as `ADDR,...` (default "+defaultAddress+", but none for serve)")
	flags.StringVar(&a.cluster, "cluster", "", "the cluster's `NAME`; nodes of other clusters are skipped")
	flags.StringVar(&a.clusterID, "cluster-id", "", "the cluster's `ID`, as status shows it; nodes of other clusters are skipped")
	flags.BoolVar(&a.json, "json", false, "print JSON")
	flags.DurationVar(&a.timeout, "timeout", defaultTimeout, "how long to wait for the cluster; 0 means no limit")
	flags.StringVar(&a.certs, "certs", "", "use mutual TLS, with the ca.crt, tls.crt and tls.key in `DIR`")
	flags.BoolVar(&a.insecure, "insecure", false, "allow plaintext beyond loopback")

	section := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title})
		for _, cmd := range commands {
			cmd.GroupID = title
			root.AddCommand(cmd)
		}
	}
	section("Nodes:", a.serveCommand(), a.observeCommand(), a.statusCommand(), a.membersCommand(), a.watchCommand(), a.canStopCommand(), a.transferCommand(),
		a.raiseVersionCommand())
	section("Membership:", a.addCommand(), a.replaceCommand(),
		a.memberCommand("remove", "Remove a member, running or not", `app-3 --reason "rack 4 is being retired"`, (*membership.Manager).Remove),
		a.memberCommand("promote", "Make a learner a voter", "standby-1", (*membership.Manager).Promote),
		a.memberCommand("demote", "Make a voter a learner", "app-2", (*membership.Manager).Demote),
		a.setCommand(), a.opCommand(), a.opsCommand(), a.cancelCommand(), a.policyCommand())
	section("Keys and leases:", a.putCommand(), a.getCommand(), a.delCommand(), a.listCommand(), a.txnCommand(), a.historyCommand(),
		a.leaseCommand(), a.lockCommand())
	section("A program's state machine:", a.machineCommand())
	section("Backup and recovery:", a.backupCommand(), a.restoreCommand(), a.importCommand(), a.recoverCommand(), a.inspectCommand())
	root.AddCommand(a.certsCommand(), a.versionCommand())
	return root
}

// group returns a command that only holds subcommands. It fails if the subcommand is missing or
// misspelt, where cobra by default prints help and exits with 0.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use: name + " COMMAND", Short: short, Args: cobra.ArbitraryArgs, SuggestionsMinimumDistance: 2,
		RunE: func(cmd *cobra.Command, args []string) error {
			names := each(cmd.Commands(), (*cobra.Command).Name)
			if len(args) == 0 {
				return usagef("a command is needed: %s", strings.Join(names, ", "))
			}
			if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
				return usagef("unknown command %q; did you mean %s?", args[0], strings.Join(near, " or "))
			}
			return usagef("unknown command %q; the commands are %s", args[0], strings.Join(names, ", "))
		},
	}
	cmd.AddCommand(commands...)
	cmd.Example = strings.Join(each(commands, func(sub *cobra.Command) string { return strings.Split(sub.Example, "\n")[0] }), "\n")
	return cmd
}

// takes returns a check that a command has between least and most arguments. Its error shows the
// command's usage line.
func takes(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < least:
			return fmt.Errorf("too few arguments; write: %s", cmd.UseLine())
		case len(args) > most:
			return fmt.Errorf("unexpected argument %q; write: %s", args[most], cmd.UseLine())
		}
		return nil
	}
}

// withClient returns a command body that connects a client and calls ask. The context passed to
// ask ends at --timeout.
func (a *app) withClient(ask func(ctx context.Context, c *client.Client, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		if a.timeout > 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeoutCause(ctx, a.timeout, fmt.Errorf("timed out after %v", a.timeout))
			defer cancel()
		}
		config := client.Config{Logger: slog.New(warningHandler{&a.console})}
		if err := a.applyGlobalFlags(cmd, &config); err != nil {
			return err
		}
		c, err := client.Connect(ctx, config)
		if errors.Is(err, client.ErrInvalid) {
			return usageError{err}
		}
		if err != nil {
			return err
		}
		defer c.Close()
		return ask(ctx, c, args)
	}
}

// applyGlobalFlags completes a client's configuration from the global flags.
func (a *app) applyGlobalFlags(cmd *cobra.Command, config *client.Config) (err error) {
	// Only an absent --seeds selects the default. An empty list must not fall back to
	// whatever cluster happens to run on this machine.
	if !cmd.Flags().Changed("seeds") {
		a.seeds = list{defaultAddress}
	}
	config.Seeds, config.Cluster, config.ClusterID, config.Insecure, config.Caller = a.seeds, a.cluster, a.clusterID, a.insecure, caller()
	// In the environment of a node with mixed TLS, QUORATE_INSECURE is meant for that node.
	if mixed, _ := parseSwitch(a.env[variableOf("mixed-tls")]); mixed && a.certs != "" {
		config.Insecure = false
	}
	config.TLS, err = a.credentials()
	return err
}

// caller returns who runs the command, as user@host.
func caller() string {
	name := "someone"
	if u, err := user.Current(); err == nil {
		name = u.Username
	}
	if host, err := os.Hostname(); err == nil {
		name += "@" + host
	}
	name = escape(name)
	return strings.ToValidUTF8(name[:min(len(name), 128)], "")
}
