package main

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/raftnode/client"
)

func (a *app) putCommand() *cobra.Command {
	var (
		id    lease.ID
		file  string
		value []byte
	)
	cmd := &cobra.Command{
		Use:   "put KEY VALUE",
		Short: "Store a value under a key",
		Example: `  quorate put greeting hello
  quorate put svc/web/1 10.0.0.7:8080 --lease 17
  quorate put config --value-file app.yaml
  quorate put -- offset -5`,
		Args: takes(1, 2),
		PreRunE: func(_ *cobra.Command, args []string) (err error) {
			switch {
			case (len(args) == 2) == (file != ""):
				return usagef("give either a VALUE or --value-file")
			case file == "":
				value = []byte(args[1])
			default:
				value, err = readInput(file, a.stdin, "value", kv.MaxValueBytes)
			}
			return err
		},
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			revision, err := c.KV().Put(ctx, args[0], value, kv.WithLease(id))
			return a.printResult(revisionReport{revision}, err)
		}),
	}
	cmd.Flags().Var(parsed[lease.ID]{&id, parseLeaseID}, "lease", "delete the key when the lease with this `ID` ends")
	cmd.Flags().StringVar(&file, "value-file", "", "take the value from `FILE`, or with - from standard input")
	return cmd
}

func (a *app) delCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "del KEY",
		Short:   "Delete a key",
		Example: "  quorate del greeting",
		Args:    takes(1, 1),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			revision, err := c.KV().Delete(ctx, args[0])
			return a.printResult(revisionReport{revision}, err)
		}),
	}
}

func (a *app) getCommand() *cobra.Command {
	var stale, raw bool
	cmd := &cobra.Command{
		Use:   "get KEY",
		Short: "Print a key's value",
		Long: `Print a key's value. One that is not a plain line of text is shown in quotes,
with escapes; --raw gives its exact bytes.`,
		Example: `  quorate get greeting
  quorate get config --raw > app.yaml`,
		Args: takes(1, 1),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			if raw && a.json {
				return usagef("give --raw or --json, not both")
			}
			entry, err := readWithStaleHint(ctx, a, c, stale, func() (kv.Entry, error) { return c.KV().Get(ctx, args[0], readOptions(stale)...) })
			switch {
			case err != nil:
				return err
			case raw:
				return a.printRaw(entry.Value)
			}
			return a.print(newEntryReport(entry))
		}),
	}
	cmd.Flags().BoolVar(&stale, "stale", false, staleUsage)
	cmd.Flags().BoolVar(&raw, "raw", false, "write the exact bytes, unless to a terminal")
	return cmd
}

func (a *app) listCommand() *cobra.Command {
	var stale bool
	cmd := &cobra.Command{
		Use:     "list [PREFIX]",
		Short:   "List the keys that start with a prefix, with their values",
		Example: "  quorate list svc/web/",
		Args:    takes(0, 1),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			prefix := strings.Join(args, "") // There is at most one argument.
			entries, err := readWithStaleHint(ctx, a, c, stale, func() ([]kv.Entry, error) { return c.KV().List(ctx, prefix, readOptions(stale)...) })
			return a.printResult(entriesReport(each(entries, newEntryReport)), err)
		}),
	}
	cmd.Flags().BoolVar(&stale, "stale", false, staleUsage)
	return cmd
}

func readOptions(stale bool) []kv.ReadOption {
	if stale {
		return []kv.ReadOption{kv.Stale()}
	}
	return nil
}

type revisionReport struct {
	Revision uint64 `json:"revision"`
}

func (r revisionReport) lines() []string { return []string{fmt.Sprint("revision ", r.Revision)} }

// entryReport is a key and its value, as the command prints them. A JSON string cannot hold bytes
// that are not UTF-8, so such a key or value is null, and its bytes are in key_base64 or
// value_base64.
type entryReport struct {
	Key         *string  `json:"key"`
	KeyBase64   []byte   `json:"key_base64,omitempty"`
	Value       *string  `json:"value"`
	ValueBase64 []byte   `json:"value_base64,omitempty"`
	Revision    uint64   `json:"revision"`
	Lease       lease.ID `json:"lease"`

	entry kv.Entry
}

func newEntryReport(e kv.Entry) entryReport {
	r := entryReport{Revision: e.Revision, Lease: e.Lease, entry: e}
	r.Key, r.KeyBase64 = textOrBytes([]byte(e.Key))
	r.Value, r.ValueBase64 = textOrBytes(e.Value)
	return r
}

func textOrBytes(data []byte) (*string, []byte) {
	if utf8.Valid(data) {
		return new(string(data)), nil
	}
	return nil, data
}

func (r entryReport) lines() []string { return []string{literal(string(r.entry.Value))} }

type entriesReport []entryReport

func (entries entriesReport) lines() []string {
	rows := [][]string{{"KEY", "REVISION", "LEASE", "VALUE"}}
	for _, r := range entries {
		id, _ := r.Lease.MarshalText() // It is empty for no lease.
		rows = append(rows, []string{literal(r.entry.Key), strconv.FormatUint(r.Revision, 10), string(id), literal(string(r.entry.Value))})
	}
	return table(rows)
}
