package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/raftnode/client"
)

// delFlags are the flags of del. The prefix is an argument and not a flag's value, because a value is
// trimmed, and a shorter prefix has more keys.
type delFlags struct {
	writeFlags
	prefix, everyKey, batches bool
}

func (a *app) delCommand() *cobra.Command {
	var del delFlags
	cmd := &cobra.Command{
		Use:   "del KEY",
		Short: "Delete a key, or the keys that start with a prefix",
		Long: `Delete a key. The exit code is 3 if there is none, and 5 if --if-revision does not hold.

With --prefix, delete every key that starts with KEY, atomically. It is no error if
there are none. Past 10,000 keys or 64 MiB it deletes nothing, unless --batches is
given. That deletes any number, a few at a time. It is not atomic, is safe to repeat,
and once begun has no time limit unless --timeout is given.`,
		Example: `  quorate del greeting
  quorate del config --if-revision 4711 --previous
  quorate del --prefix cache/
  quorate del --prefix events/2025/ --batches`,
		Args: func(cmd *cobra.Command, args []string) error {
			if del.everyKey {
				return takes(0, 0)(cmd, args)
			}
			return takes(1, 1)(cmd, args)
		},
		PreRunE: func(_ *cobra.Command, args []string) error { return del.check(args) },
	}
	cmd.RunE = a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
		key := strings.Join(args, "") // There is at most one argument.
		switch {
		case del.batches:
			if !cmd.Flags().Changed("timeout") { // The default limits only the search for the cluster.
				if _, err := c.Members().Policy(ctx); err != nil {
					return rsm.Unsent(err)
				}
				ctx = cmd.Context()
			}
			deleted, err := c.KV().DeleteInBatches(ctx, kv.Prefix(key), del.fence...)
			return a.printResult(deletedReport{Deleted: deleted}, err)
		case del.prefix || del.everyKey:
			return a.printResult(del.deletePrefix(ctx, c.KV(), key))
		}
		return a.printResult(del.deleteKey(ctx, c.KV(), key))
	})
	flags := cmd.Flags()
	del.add(flags)
	flags.BoolVar(&del.prefix, "prefix", false, "delete every key that starts with KEY, which may not be empty")
	flags.BoolVar(&del.everyKey, "every-key", false, "in place of KEY: delete all the cluster's keys, those of locks too")
	flags.BoolVar(&del.batches, "batches", false, "with --prefix or --every-key, delete any number of keys, and not atomically")
	commandLineOnly(flags, "prefix", "every-key", "batches")
	return cmd
}

func (f *delFlags) check(args []string) error {
	switch err, many := f.writeFlags.check(), f.prefix || f.everyKey; {
	case err != nil:
		return err
	case f.prefix && f.everyKey:
		return usagef("give --prefix or --every-key, not both")
	case f.prefix && args[0] == "":
		return usagef("the prefix is empty, and would match every key; is a variable unset? If that is meant, give --every-key")
	case many && f.conditional:
		return usagef(`--if-revision is for one key; "quorate txn" has conditions on several`)
	case f.batches && !many:
		return usagef("--batches needs --prefix or --every-key")
	case f.batches && f.previous:
		return usagef("give --batches or --previous, not both")
	}
	return nil
}

func (f *delFlags) deleteKey(ctx context.Context, keys *kv.Manager, key string) (writeReport, error) {
	if !f.previous {
		revision, err := keys.Delete(ctx, key, f.options()...)
		return writeReport{Revision: revision}, err
	}
	r, err := f.replace(ctx, keys, "delete", key, kv.Delete{Keys: kv.Key(key), Previous: true})
	if err == nil && len(r.Previous) == 0 {
		err = fmt.Errorf("delete %s: %w", kvproto.Quote(key), kv.ErrNotFound)
	}
	return r, err
}

func (f *delFlags) deletePrefix(ctx context.Context, keys *kv.Manager, prefix string) (deletedReport, error) {
	result, err := keys.Txn(ctx, kv.Txn{Then: []kv.Op{kv.Delete{Keys: kv.Prefix(prefix), Previous: f.previous}}}, f.fence...)
	if errors.Is(err, client.ErrLimit) && len(prefix) <= kv.MaxKeyBytes {
		err = fmt.Errorf("%w\n--batches deletes any number of keys, though not atomically, and without --previous", err)
	}
	if err != nil {
		return deletedReport{}, fmt.Errorf("delete %v: %w", kv.Prefix(prefix), err)
	}
	r := deletedReport{Deleted: result.Results[0].Count, Revision: &result.Revision}
	if f.previous {
		r.Previous = each(result.Results[0].Entries, newEntryReport)
	}
	return r, nil
}

// deletedReport is the result of deleting a prefix. After batches it has no revision.
type deletedReport struct {
	Deleted  int           `json:"deleted"`
	Revision *uint64       `json:"revision,omitempty"`
	Previous entriesReport `json:"previous,omitzero"`
}

func (r deletedReport) lines() []string {
	line := fmt.Sprint("deleted ", r.Deleted)
	if r.Revision != nil {
		line += fmt.Sprint(", at revision ", *r.Revision)
	}
	return withEntries(line, r.Previous)
}
