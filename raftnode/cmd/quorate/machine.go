package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/raftnode/client"
)

func (a *app) machineCommand() *cobra.Command {
	return group("machine", "Read, watch, query and command the state machine of the cluster's program",
		a.machineListCommand(), a.machineGetCommand(), a.machineWatchCommand(), a.queryCommand(), a.proposeCommand())
}

func (a *app) queryCommand() *cobra.Command {
	var stale bool
	cmd := a.machineCallCommand(&cobra.Command{
		Use:     "query QUERY",
		Short:   "Send the machine a query, and print its answer",
		Example: "  quorate machine query 'jobs of worker-3'",
	}, func(ctx context.Context, c *client.Client, query []byte) ([]byte, error) {
		return readWithStaleHint(ctx, a, c, stale, func() ([]byte, error) { return c.Query(ctx, query, machineReadOptions(stale)...) })
	})
	cmd.Flags().BoolVar(&stale, "stale", false, staleUsage)
	return cmd
}

func (a *app) proposeCommand() *cobra.Command {
	var key string
	cmd := &cobra.Command{
		Use:   "propose COMMAND",
		Short: "Commit a command to the machine, and print its result",
		Long: `Commit a command to the machine, and print its result. If the machine rejects it, or
its fence no longer holds, the exit code is 1 and nothing has changed.

Under "quorate lock", the command is fenced by that lock, through QUORATE_FENCE and
QUORATE_FENCE_KEY.`,
		Example: `  quorate machine propose 'drain worker-3' --key ticket-4711
  quorate machine propose --body-file command.bin --raw > result.bin
  quorate lock rebalance -- quorate machine propose 'move shard-7'`,
	}
	cmd.Flags().StringVar(&key, "key", "", "name the command, so that a repeat under that `KEY` gets the first result")
	fencing := addFenceFlags(cmd.Flags())
	return a.machineCallCommand(cmd, func(ctx context.Context, c *client.Client, command []byte) ([]byte, error) {
		options := []client.ProposeOption{client.WithIdempotencyKey(key)}
		if fence, err := fencing.get(); err != nil {
			return nil, err
		} else if fence != nil {
			options = append(options, client.WithFence(*fence))
		}
		return c.Propose(ctx, command, options...)
	})
}

// machineCallCommand adds to cmd the flags and the body that a query and a command share.
func (a *app) machineCallCommand(cmd *cobra.Command, call func(context.Context, *client.Client, []byte) ([]byte, error)) *cobra.Command {
	var (
		file         string
		raw, escaped bool
		body         []byte
	)
	what := strings.Fields(cmd.Use)[1]
	cmd.Flags().StringVar(&file, "body-file", "", "take the "+strings.ToLower(what)+" from `FILE`, or with - from standard input")
	cmd.Flags().BoolVar(&escaped, "escaped", false, escapedUsage)
	cmd.Flags().BoolVar(&raw, "raw", false, rawUsage)
	_ = cmd.RegisterFlagCompletionFunc("body-file", anyFile) // It fails only for a flag that does not exist.
	cmd.Args = takes(0, 1)
	// The input is read before the timeout starts.
	cmd.PreRunE = func(_ *cobra.Command, args []string) (err error) {
		switch {
		case raw && a.json:
			return errRawAndJSON
		case (len(args) == 1) == (file != ""):
			return usagef("give either a %s or --body-file", what)
		case file == "":
			body, err = parseBytes(args[0], escaped)
		case escaped:
			return usagef("--escaped is for an argument; a file is sent as it is")
		default:
			body, err = readInput(file, a.stdin, strings.ToLower(what), rsm.MaxCommandBytes)
		}
		return err
	}
	cmd.RunE = a.withClient(func(ctx context.Context, c *client.Client, _ []string) error {
		result, err := call(ctx, c, body)
		switch {
		case err != nil:
			return a.explainRejection(err)
		case raw:
			return a.printRaw(result)
		}
		r := resultReport{result: result}
		r.Result, r.ResultBase64 = textOrBytes(result)
		return a.print(r)
	})
	return cmd
}

// explainRejection adds the code of a machine's rejection to err. With --json it also prints the
// rejection, so that a script can tell one from another.
func (a *app) explainRejection(err error) error {
	rejection, ok := errors.AsType[*client.Rejection](err)
	if !ok {
		return err
	}
	r := rejectionReport{}
	r.Rejection.Code, r.Rejection.Message = rejection.Code, rejection.Message
	err = fmt.Errorf("%s: %w", r.lines()[0], err)
	if a.json {
		return errors.Join(err, a.print(r))
	}
	return err
}

const (
	escapedUsage = `read Go's escapes in the argument, such as \x00, as they are printed`
	rawUsage     = "write the exact bytes, unless to a terminal"
)

var errRawAndJSON = usagef("give --raw or --json, not both")

// parseBytes returns the bytes that an argument stands for. An argument cannot hold a zero byte, so
// with escaped it is read as [literal] prints it, with or without the quotes.
func parseBytes(text string, escaped bool) ([]byte, error) {
	if !escaped {
		return []byte(text), nil
	}
	quoted := text
	if !strings.HasPrefix(text, `"`) {
		quoted = `"` + text + `"`
	}
	unquoted, err := strconv.Unquote(quoted)
	if err != nil || !utf8.ValidString(text) { // Unquote would replace a byte that is not UTF-8.
		return nil, usagef(`%.64q is not escaped as a Go string is: write \x00 for a byte, \\ for a backslash and \" for a quote`, text)
	}
	return []byte(unquoted), nil
}

func machineReadOptions(stale bool) []client.ReadOption {
	if stale {
		return []client.ReadOption{client.Stale()}
	}
	return nil
}

// resultReport is what a machine returned. A result that is not UTF-8 is as in [entryReport].
type resultReport struct {
	Result       *string `json:"result"`
	ResultBase64 []byte  `json:"result_base64,omitempty"`

	result []byte
}

func (r resultReport) lines() []string { return []string{literal(string(r.result))} }

type rejectionReport struct {
	Rejection struct {
		Code    string `json:"code"`
		Message string `json:"message"`
	} `json:"rejection"`
}

func (r rejectionReport) lines() []string {
	return []string{fmt.Sprintf("the machine rejected it, with the code %q", r.Rejection.Code)}
}
