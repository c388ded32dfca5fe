package main

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

const variablePrefix = "QUORATE_"

// noVariable annotates a flag that must not be set from its environment variable, because
// that variable means something else to other commands. The annotation's value describes
// that meaning, for the error message.
const noVariable = "no-variable"

// ignoresVariable annotates a flag that only the command line can set. See [commandLineOnly].
const ignoresVariable = "ignores-variable"

// commandLineOnly gives flags no environment variable. It is for those that say which keys a command
// reads or deletes, or on what terms. A script may use a name such as QUORATE_PREFIX for its own
// purposes, and "quorate lock" sets QUORATE_FENCE for commands that have not asked for a fence.
func commandLineOnly(flags *pflag.FlagSet, names ...string) {
	for _, name := range names {
		flags.Lookup(name).Annotations = map[string][]string{ignoresVariable: {"true"}}
	}
}

func hasVariable(f *pflag.Flag) bool { return f.Annotations[ignoresVariable] == nil }

// environment holds the process's variables by name. A variable that is set but empty is
// present in the map, and is treated like an empty flag.
type environment map[string]string

// readEnvironment reads the result of [os.Environ].
func readEnvironment(entries []string) environment {
	e := environment{}
	for _, entry := range slices.Backward(entries) { // For a repeated name the first entry wins, as in os.Getenv.
		name, value, _ := strings.Cut(entry, "=")
		if runtime.GOOS == "windows" {
			name = strings.ToUpper(name)
		}
		e[name] = value
	}
	return e
}

func variableOf(flag string) string {
	return variablePrefix + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// fill sets each flag that is not on the command line from its QUORATE_ environment variable.
func (e environment) fill(flags *pflag.FlagSet) error {
	var faults []error
	flags.VisitAll(func(f *pflag.Flag) {
		value, ours := f.Value.(*cleanedValue)
		if !ours {
			return
		}
		variable := variableOf(f.Name)
		text, present := e[variable]
		switch meaning := f.Annotations[noVariable]; {
		case f.Changed || !present || !hasVariable(f):
		case meaning == nil:
			if err := flags.Set(f.Name, text); err != nil {
				faults = append(faults, fmt.Errorf("%s: %w", variable, err))
			}
		case strings.TrimSpace(text) != "":
			faults = append(faults, fmt.Errorf("%s is %s, so this command does not use it; give --%s on the command line", variable, meaning[0], f.Name))
		}
		f.Changed = value.given
	})
	return errors.Join(faults...)
}

// readOnlyCommands never change the cluster or a file. Any other command, including one that
// is added later, is assumed to change something.
var readOnlyCommands = []string{
	"status", "members", "watch members", "watch keys", "can-stop", "op", "ops", "get", "list", "lease show", "inspect", "version",
	"lease list", "lease keys", "machine list", "machine get", "machine query", "history show",
}

// changesNothing reports whether cmd, with the flags that it has been given, only reads.
func changesNothing(cmd *cobra.Command) bool {
	if cmd.Name() == "policy" {
		changes := false
		cmd.LocalFlags().VisitAll(func(f *pflag.Flag) { changes = changes || f.Changed })
		return !changes
	}
	return cmd.HasSubCommands() || slices.Contains(readOnlyCommands, strings.TrimPrefix(cmd.CommandPath(), cmd.Root().Name()+" "))
}

// checkDryRun refuses a command that would change something although the environment
// asks for a dry run.
func (e environment) checkDryRun(cmd *cobra.Command) error {
	variable := variableOf("dry-run")
	text, present := e[variable]
	if !present || cmd.Flags().Lookup("dry-run") != nil || changesNothing(cmd) {
		return nil
	}
	if wanted, err := parseSwitch(text); err == nil && !wanted {
		return nil
	}
	return fmt.Errorf("%s is %.64q, and %q has no dry run; to run it for real, unset the variable or set it to false", variable, text, cmd.CommandPath())
}

// setByOthers matches the QUORATE_ environment variables that are not settings: those that
// Kubernetes sets in every pod for a service named quorate-*.
var setByOthers = regexp.MustCompile(`_SERVICE_(HOST|PORT(_\w+)?)$|_PORT(_\d+_(TCP|UDP|SCTP)(_\w+)?)?$`)

// checkNames examines the QUORATE_ variables that match none of the given flags. It returns
// an error for those that look like a misspelt flag. It returns the names of the others,
// which a script may use for its own purposes. Own is the flags of the command that is run.
func (e environment) checkNames(all []*pflag.Flag, own *pflag.FlagSet) (unknown []string, err error) {
	var flags, ignored []string
	for _, f := range all {
		if hasVariable(f) {
			flags = append(flags, f.Name)
		} else if f.Name != "cert" || own.Lookup("cert") != nil { // To other commands, QUORATE_CERT is a misspelt QUORATE_CERTS.
			ignored = append(ignored, variableOf(f.Name))
		}
	}
	known := each(flags, variableOf)
	for _, name := range slices.Sorted(maps.Keys(e)) {
		if !strings.HasPrefix(strings.ToUpper(name), variablePrefix) || slices.Contains(known, name) || setByOthers.MatchString(name) {
			continue
		}
		if meant := resembledFlag(name[len(variablePrefix):], flags); meant != "" && !slices.Contains(ignored, name) {
			err = errors.Join(err, fmt.Errorf("the variable %q is not a setting; did you mean %s? Correct it or unset it", name, variableOf(meant)))
		} else {
			unknown = append(unknown, name)
		}
	}
	return unknown, err
}
