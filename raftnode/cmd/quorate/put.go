package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/raftnode/client"
)

func (a *app) putCommand() *cobra.Command {
	var (
		write writeFlags
		id    lease.ID
		file  string
		value []byte
	)
	cmd := &cobra.Command{
		Use:   "put KEY VALUE",
		Short: "Store a value under a key",
		Long: `Store a value under a key. If --if-revision or --if-absent does not hold, nothing
changes and the exit code is 5.`,
		Example: `  quorate put greeting hello
  quorate put svc/web/1 10.0.0.7:8080 --lease 17
  quorate put config --value-file app.yaml --if-revision 4711
  quorate put total 7 --fence "$QUORATE_FENCE" --fence-key "$QUORATE_FENCE_KEY"
  quorate put -- offset -5`,
		Args: takes(1, 2),
		PreRunE: func(_ *cobra.Command, args []string) (err error) {
			switch err = write.check(); {
			case err != nil:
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
			if write.previous {
				return a.printResult(write.replace(ctx, c.KV(), "put", args[0], kv.Put{Key: args[0], Value: value, Lease: id, Previous: true}))
			}
			revision, err := c.KV().Put(ctx, args[0], value, append(write.options(), kv.WithLease(id))...)
			return a.printResult(writeReport{Revision: revision}, err)
		}),
	}
	write.add(cmd.Flags())
	cmd.Flags().BoolVar(&write.ifAbsent, "if-absent", false, "write only if there is no such key")
	cmd.Flags().Var(parsed[lease.ID]{&id, parseLeaseID}, "lease", "delete the key when the lease with this `ID` ends")
	cmd.Flags().StringVar(&file, "value-file", "", "take the value from `FILE`, or with - from standard input")
	return cmd
}

// writeFlags are the flags that put and del share.
type writeFlags struct {
	fencing            *fenceFlags
	ifRevision         uint64
	ifAbsent, previous bool

	// Check sets these. Conditional says that the key must be at ifRevision.
	conditional bool
	fence       []kv.WriteOption
}

func (f *writeFlags) add(flags *pflag.FlagSet) {
	f.fencing = addKeyFenceFlags(flags)
	flags.Uint64Var(&f.ifRevision, "if-revision", 0, "write only if the key is at `REVISION`; an absent key is at 0")
	flags.BoolVar(&f.previous, "previous", false, "also print what was there before")
	commandLineOnly(flags, "previous")
}

func (f *writeFlags) check() (err error) {
	given := f.fencing.flags.Changed("if-revision")
	if given && f.ifAbsent {
		return usagef("give --if-revision or --if-absent, not both")
	}
	f.conditional = given || f.ifAbsent
	f.fence, err = f.fencing.writeOptions()
	return err
}

// options returns the flags as the options of a plain put or delete.
func (f *writeFlags) options() []kv.WriteOption {
	if f.conditional {
		return append([]kv.WriteOption{kv.IfRevision(f.ifRevision)}, f.fence...)
	}
	return f.fence
}

// replace runs a write to one key that asks for the previous entry, which takes a transaction.
func (f *writeFlags) replace(ctx context.Context, keys *kv.Manager, verb, key string, op kv.Op) (writeReport, error) {
	txn := kv.Txn{Then: []kv.Op{op}}
	if f.conditional {
		txn.If = []kv.Condition{kv.Key(key).Revision(kv.Equal, f.ifRevision)}
	}
	result, err := keys.Txn(ctx, txn, f.fence...)
	if err == nil && !result.Succeeded {
		err = kv.ErrConflict
	}
	if err != nil {
		return writeReport{}, fmt.Errorf("%s %s: %w", verb, kvproto.Quote(key), err)
	}
	return writeReport{result.Revision, each(result.Results[0].Entries, newEntryReport)}, nil
}

// writeReport is the result of a write to one key. Previous is nil unless it was asked for.
type writeReport struct {
	Revision uint64        `json:"revision"`
	Previous entriesReport `json:"previous,omitzero"`
}

func (r writeReport) lines() []string {
	return withEntries(fmt.Sprint("revision ", r.Revision), r.Previous)
}

// withEntries returns a line, and under it a table of the entries if there are any.
func withEntries(line string, entries entriesReport) []string {
	if len(entries) == 0 {
		return []string{line}
	}
	return append([]string{line}, entries.lines()...)
}
