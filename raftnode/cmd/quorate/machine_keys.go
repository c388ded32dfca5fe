package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"iter"
	"strings"

	"github.com/spf13/cobra"

	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/raftnode/client"
	"github.com/quorate/quorate/raftnode/internal/offline"
)

const machineKeysHelp = `

Asking the cluster takes the permission to back it up, and so with TLS an
operator's certificate. --from-backup needs no cluster, and reads the whole file
to verify it.`

func (a *app) machineListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list [PREFIX]",
		Short: "List the machine's keys that start with a prefix, with their values",
		Long: `List the machine's keys that start with a prefix, with their values. They are
fetched and printed a page at a time, and --timeout applies to each page.` + machineKeysHelp,
		Example: `  quorate machine list job/
  quorate machine list --from-backup prod.backup`,
		Args: takes(0, 1),
	}
	source := a.addMachineSource(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return source.scan(cmd, strings.Join(args, ""), func(_ string, keys iter.Seq2[machineKeyReport, error]) error {
			return printListing[machineKeysReport](&a.console, keys)
		})
	}
	return cmd
}

func (a *app) machineGetCommand() *cobra.Command {
	var raw bool
	cmd := &cobra.Command{
		Use:   "get KEY",
		Short: "Print the value of one of the machine's keys",
		Long:  "Print the value of one of the machine's keys." + machineKeysHelp,
		Example: `  quorate machine get job/17
  quorate machine get --escaped 'job/\x00\x11' --raw --from-backup prod.backup > job.bin`,
		Args: takes(1, 1),
	}
	cmd.Flags().BoolVar(&raw, "raw", false, rawUsage)
	source := a.addMachineSource(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if raw && a.json {
			return errRawAndJSON
		}
		return source.scan(cmd, args[0], func(key string, keys iter.Seq2[machineKeyReport, error]) error {
			r, err := findKey(key, keys, source.backup != "")
			if err == nil && raw {
				return a.printRaw(r.value)
			}
			return a.printResult(r, err)
		})
	}
	return cmd
}

// findKey looks for key in the listing of the keys that start with it, in which it would come first.
// With toEnd it reads the rest of the listing too, for an error that comes last.
func findKey(key string, keys iter.Seq2[machineKeyReport, error], toEnd bool) (found machineKeyReport, result error) {
	result = fmt.Errorf("get the machine's key %s: %w", kvproto.Quote(key), kv.ErrNotFound)
	for r, err := range keys {
		if err != nil {
			return found, err
		}
		if r.key == key {
			found, result = r, nil
		}
		if !toEnd {
			break
		}
	}
	return found, result
}

// machineSource holds the flags that say where a machine's keys are read from.
type machineSource struct {
	*app
	backup         string
	stale, escaped bool
}

func (a *app) addMachineSource(cmd *cobra.Command) *machineSource {
	s := &machineSource{app: a}
	cmd.Flags().StringVar(&s.backup, "from-backup", "", "read the backup in `FILE`, or with - on standard input, and not the cluster")
	cmd.Flags().BoolVar(&s.stale, "stale", false, staleUsage)
	cmd.Flags().BoolVar(&s.escaped, "escaped", false, escapedUsage)
	_ = cmd.RegisterFlagCompletionFunc("from-backup", anyFile) // It fails only for a flag that does not exist.
	return s
}

// scan calls use with the prefix that an argument stands for, and the machine's keys under it.
func (s *machineSource) scan(cmd *cobra.Command, argument string, use func(string, iter.Seq2[machineKeyReport, error]) error) error {
	parsed, err := parseBytes(argument, s.escaped)
	if err != nil {
		return err
	}
	prefix := string(parsed)
	if s.backup != "" {
		return s.readBackup(s.backup, "reading", func(backup io.Reader) error { return use(prefix, keysInBackup(cmd.Context(), backup, prefix)) })
	}
	return s.withClient(func(_ context.Context, c *client.Client, _ []string) error {
		list := func(ctx context.Context) iter.Seq2[client.MachineKey, error] {
			return c.MachineKeys(ctx, prefix, machineReadOptions(s.stale)...)
		}
		return use(prefix, whileProgressing(cmd.Context(), s.timeout, list, newMachineKeyReport))
	})(cmd, nil)
}

func keysInBackup(ctx context.Context, backup io.Reader, prefix string) iter.Seq2[machineKeyReport, error] {
	return func(yield func(machineKeyReport, error) bool) {
		reading := true
		err := offline.ScanMachine(ctx, backup, prefix, func(key, value []byte) bool {
			reading = yield(newMachineKeyReport(client.MachineKey{Key: string(key), Value: bytes.Clone(value)}), nil)
			return reading
		})
		if err != nil && reading {
			yield(machineKeyReport{}, err)
		}
	}
}

// machineKeyReport is a machine's key and its value. Either is as in [entryReport] if it is not UTF-8.
type machineKeyReport struct {
	listedKey
	Value       *string `json:"value"`
	ValueBase64 []byte  `json:"value_base64,omitempty"`

	value []byte
}

func newMachineKeyReport(k client.MachineKey) machineKeyReport {
	r := machineKeyReport{listedKey: newListedKey(k.Key), value: k.Value}
	r.Value, r.ValueBase64 = textOrBytes(k.Value)
	return r
}

func (r machineKeyReport) size() int       { return len(r.key) + len(r.value) }
func (r machineKeyReport) lines() []string { return []string{literal(string(r.value))} }

type machineKeysReport []machineKeyReport

func (keys machineKeysReport) lines() []string {
	rows := [][]string{{"KEY", "VALUE"}}
	for _, r := range keys {
		rows = append(rows, []string{literal(r.key), literal(string(r.value))})
	}
	return table(rows)
}
