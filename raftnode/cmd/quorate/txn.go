package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/raftnode/client"
)

const txnHelp = `Run a transaction, given as JSON in FILE or on standard input. If all the conditions
in "if" hold, it runs the operations in "then". Otherwise it runs those in "else", and
the exit code is 5. Either way it prints their results, in order.

KEYS is one of these:
  "key": "k"
  "prefix": "p/"
  "from": "a", "to": "m"      from a up to, and not including, m; either may be left out

A condition has KEYS and one of these. It holds if every one of the keys meets it.
  "exists": true or false
  "value": "v"                never holds for an absent key
  "revision": 7, "created": 7, "version": 1
                              each is 0 for an absent key
  "lease": "17"               or "" for none
All but "exists" may add "compare": "=", "!=", "<" or ">". The key is on the left.

An operation is one of these:
  {"put": {"key": "k", "value": "v"}}   may add "lease": "17", "previous": true
  {"delete": {KEYS}}                    may add "previous": true
  {"get": {KEYS}}                       may add "limit": 10, "reverse": true,
                                        "keys_only": true, "revision": 7
  {"count": {KEYS}}                     may add "revision": 7

For bytes that are not UTF-8, write "key_base64", "prefix_base64", "from_base64",
"to_base64" or "value_base64". A field that is unknown or repeated is refused. So is a
delete with an empty prefix, or without both "from" and "to".`

// errConditionsFailed ends a transaction that ran its "else", which may have written.
var errConditionsFailed = rsm.Errorf(kv.ErrConflict, `a condition does not hold, so "else" ran in place of "then"`)

func (a *app) txnCommand() *cobra.Command {
	var (
		key     string
		txn     kv.Txn
		options []kv.WriteOption
	)
	cmd := &cobra.Command{
		Use:   "txn [FILE]",
		Short: "Compare, read and write several keys atomically",
		Long:  txnHelp,
		Example: `  quorate txn change.json --key ticket-4711
  echo '{"if":   [{"key": "config", "revision": 4711}],
         "then": [{"put": {"key": "config", "value": "v2"}}, {"delete": {"prefix": "cache/"}}],
         "else": [{"get": {"key": "config"}}]}' | quorate txn`,
		Args: takes(0, 1),
	}
	cmd.Flags().StringVar(&key, "key", "", "name the transaction, so that a repeat under that `KEY` gets the first result")
	fencing := addKeyFenceFlags(cmd.Flags())
	// The input is read before the timeout starts.
	cmd.PreRunE = func(_ *cobra.Command, args []string) (err error) {
		if options, err = fencing.writeOptions(); err != nil {
			return err
		}
		text, err := readInput(cmp.Or(strings.Join(args, ""), "-"), a.stdin, "transaction", maxTxnText)
		if err != nil {
			return err
		}
		if txn, err = parseTxn(text); err != nil {
			return usagef("read the transaction: %w", err)
		}
		return nil
	}
	cmd.RunE = a.withClient(func(ctx context.Context, c *client.Client, _ []string) error {
		result, err := c.KV().Txn(ctx, txn, append(options, kv.WithIdempotencyKey(key))...)
		if err == nil {
			err = a.print(newTxnReport(txn, result))
		}
		if err == nil && !result.Succeeded {
			err = errConditionsFailed
		}
		return err
	})
	return cmd
}

type txnReport struct {
	Succeeded bool       `json:"succeeded"`
	Revision  uint64     `json:"revision"`
	Results   []opResult `json:"results"`
}

type opResult struct {
	// Entries has what a get found, or the previous entries that a put or a delete asked for.
	Entries entriesReport `json:"entries"`
	More    bool          `json:"more"`
	// Count is the number of keys that the operation got, counted, put or deleted.
	Count int `json:"count"`

	text []string
}

func newTxnReport(txn kv.Txn, result kv.TxnResult) txnReport {
	ops := txn.Else
	if result.Succeeded {
		ops = txn.Then
	}
	r := txnReport{result.Succeeded, result.Revision, make([]opResult, len(ops))}
	for i, op := range ops {
		r.Results[i] = newOpResult(op, result.Results[i])
	}
	return r
}

func newOpResult(op kv.Op, result kv.Result) opResult {
	r := opResult{Entries: each(result.Entries, newEntryReport), More: result.More, Count: result.Count}
	switch op := op.(type) {
	case kv.Put:
		r.Count, r.text = 1, withEntries(fmt.Sprint("put ", kv.Key(op.Key)), r.Entries)
	case kv.Delete:
		r.text = withEntries(fmt.Sprintf("delete %v: %d", op.Keys, r.Count), r.Entries)
	case kv.Count:
		r.text = []string{fmt.Sprintf("count %v: %d", op.Keys, r.Count)}
	case kv.Range:
		r.Count = len(r.Entries)
		line := fmt.Sprintf("get %v: %d", op.Keys, r.Count)
		if r.More {
			line += ", and there are more"
		}
		if r.text = withEntries(line, r.Entries); op.KeysOnly {
			r.Entries = each(result.Entries, newKeyOnlyReport)
			r.text = append([]string{line}, keysOnlyReport(r.Entries).lines()...)
		}
	}
	return r
}

func (r txnReport) lines() []string {
	branch := "else"
	if r.Succeeded {
		branch = "then"
	}
	lines := []string{fmt.Sprintf("ran %q, at revision %d", branch, r.Revision)}
	for _, result := range r.Results {
		lines = append(lines, result.text[0])
		lines = append(lines, each(result.text[1:], func(line string) string { return "  " + line })...)
	}
	return lines
}
