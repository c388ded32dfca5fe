package main

// The command "all" takes every row, and then the parts of "leases" in which etcd
// takes part, so that one run judges every target that is a ratio to a peer:
//
//	go -C examples/benchmark run . all
//
// It takes the rows' flags, of which -duration and -dir hold for the leases too.
// Flags for the leases alone follow a "--":
//
//	go -C examples/benchmark run . all -duration 3s -- -sizes 2_000_000

import (
	"context"
	"errors"
	"io"
	"slices"
)

type allOptions struct {
	rows   options
	leases leaseOptions
}

func parseAllFlags(args []string, usage io.Writer) (opts allOptions, err error) {
	var forLeases []string
	if i := slices.Index(args, "--"); i >= 0 {
		args, forLeases = args[:i], args[i+1:]
	}
	if opts.rows, err = parseFlags(args, usage); err != nil {
		return opts, err
	}
	parts := slices.DeleteFunc(slices.Clone(leaseParts), func(p leasePart) bool { return !p.hasPeer })
	defaults := []string{"-parts", nameList(parts), "-duration", opts.rows.duration.String(), "-dir", opts.rows.dir}
	opts.leases, err = parseLeaseFlags(append(defaults, forLeases...), usage)
	return opts, err
}

// runAll goes on to the leases even if a row has failed.
func runAll(ctx context.Context, opts allOptions, out, progress io.Writer) error {
	err := runRows(ctx, opts.rows, out, progress)
	if ctx.Err() != nil {
		return errors.Join(err, context.Cause(ctx))
	}
	_, blank := io.WriteString(out, "\n")
	return errors.Join(err, blank, runLeases(ctx, opts.leases, out, progress))
}
