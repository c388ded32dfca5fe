package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/raftnode/client"
)

func (a *app) getCommand() *cobra.Command {
	var (
		from readFlags
		raw  bool
	)
	cmd := &cobra.Command{
		Use:   "get KEY",
		Short: "Print a key's value",
		Long: `Print a key's value. One that is not a plain line of text is shown in quotes,
with escapes; --raw gives its exact bytes, and --json its revision and version too.`,
		Example: `  quorate get greeting
  quorate get greeting --revision 4711
  quorate get config --raw > app.yaml`,
		Args: takes(1, 1),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			if raw && a.json {
				return errRawAndJSON
			}
			entry, err := readWithStaleHint(ctx, a, c, from.stale, func() (kv.Entry, error) { return c.KV().Get(ctx, args[0], from.options()...) })
			switch {
			case err != nil:
				return err
			case raw:
				return a.printRaw(entry.Value)
			}
			return a.print(newEntryReport(entry))
		}),
	}
	from.add(cmd.Flags())
	cmd.Flags().BoolVar(&raw, "raw", false, rawUsage)
	return cmd
}

func (a *app) listCommand() *cobra.Command {
	var (
		from  readFlags
		shape kv.Range
		count bool
	)
	cmd := &cobra.Command{
		Use:   "list [PREFIX]",
		Short: "List the keys that start with a prefix, with their values",
		Example: `  quorate list svc/web/
  quorate list jobs/ --reverse --limit 10 --keys-only
  quorate list jobs/ --count --revision 4711`,
		Args: takes(0, 1),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			if count && shape != (kv.Range{}) {
				return usagef("--count counts every key under the prefix, and takes no --limit, --reverse or --keys-only")
			}
			prefix := strings.Join(args, "") // There is at most one argument.
			return a.printResult(readWithStaleHint(ctx, a, c, from.stale, func() (report, error) {
				if count {
					n, err := c.KV().Count(ctx, kv.Prefix(prefix), from.options()...)
					return countReport{n}, err
				}
				return listKeys(ctx, c.KV(), prefix, shape, from.options())
			}))
		}),
	}
	flags := cmd.Flags()
	from.add(flags)
	flags.IntVar(&shape.Limit, "limit", 0, "list at most `N` keys; 0 means no limit")
	flags.BoolVar(&shape.Reverse, "reverse", false, "start from the last key")
	flags.BoolVar(&shape.KeysOnly, "keys-only", false, "leave the values out")
	flags.BoolVar(&count, "count", false, "print only how many keys there are")
	commandLineOnly(flags, "limit", "reverse", "keys-only", "count")
	return cmd
}

// listKeys reads the keys under prefix, as the other fields of shape say.
func listKeys(ctx context.Context, keys *kv.Manager, prefix string, shape kv.Range, options []kv.ReadOption) (report, error) {
	if shape == (kv.Range{}) { // A server of v0.1.0 can answer this.
		entries, err := keys.List(ctx, prefix, options...)
		return entriesReport(each(entries, newEntryReport)), err
	}
	shape.Keys = kv.Prefix(prefix)
	page, err := keys.Range(ctx, shape, options...)
	if shape.KeysOnly {
		return keysOnlyReport(each(page.Entries, newKeyOnlyReport)), err
	}
	return entriesReport(each(page.Entries, newEntryReport)), err
}

// readFlags are the flags that say which state a read is answered from.
type readFlags struct {
	stale    bool
	revision uint64
}

func (f *readFlags) add(flags *pflag.FlagSet) {
	flags.BoolVar(&f.stale, "stale", false, staleUsage)
	flags.Var(parsed[uint64]{&f.revision, parseRevision}, "revision", "read the keys as they were at `REVISION`")
	commandLineOnly(flags, "revision")
}

func (f *readFlags) options() []kv.ReadOption {
	options := []kv.ReadOption{kv.AtRevision(f.revision)}
	if f.stale {
		options = append(options, kv.Stale())
	}
	return options
}

// parseRevision refuses zero, which the library takes for the present.
func parseRevision(text string) (uint64, error) {
	revision, err := parseCount(text, 64)
	if err == nil && revision == 0 {
		err = errors.New("revisions start at 1")
	}
	return revision, err
}

type countReport struct {
	Count int `json:"count"`
}

func (r countReport) lines() []string { return []string{strconv.Itoa(r.Count)} }

// entryReport is a key and its value, as the command prints them. A JSON string cannot hold bytes
// that are not UTF-8, so such a key or value is null, and its bytes are in key_base64 or
// value_base64.
type entryReport struct {
	Key         *string  `json:"key"`
	KeyBase64   []byte   `json:"key_base64,omitempty"`
	Value       *string  `json:"value"`
	ValueBase64 []byte   `json:"value_base64,omitempty"`
	Revision    uint64   `json:"revision"`
	Created     uint64   `json:"created"`
	Version     uint64   `json:"version"`
	Lease       lease.ID `json:"lease"`

	entry kv.Entry
}

func newEntryReport(e kv.Entry) entryReport {
	r := entryReport{Revision: e.Revision, Created: e.Created, Version: e.Version, Lease: e.Lease, entry: e}
	r.Key, r.KeyBase64 = textOrBytes([]byte(e.Key))
	r.Value, r.ValueBase64 = textOrBytes(e.Value)
	return r
}

// newKeyOnlyReport is for an entry that was read without its value, which is then null.
func newKeyOnlyReport(e kv.Entry) entryReport {
	r := newEntryReport(e)
	r.Value = nil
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
	rows := [][]string{{"KEY", "REVISION", "CREATED", "VERSION", "LEASE", "VALUE"}}
	for _, r := range entries {
		id, _ := r.Lease.MarshalText() // It is empty for no lease.
		rows = append(rows, []string{
			literal(r.entry.Key), fmt.Sprint(r.Revision), fmt.Sprint(r.Created), fmt.Sprint(r.Version), string(id), literal(string(r.entry.Value)),
		})
	}
	return table(rows)
}

type keysOnlyReport []entryReport

func (entries keysOnlyReport) lines() []string {
	return each(entries, func(r entryReport) string { return literal(r.entry.Key) })
}
