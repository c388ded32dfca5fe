package main

// The command "overload" has one process ask too much of a cluster, at a usual size and at ten
// times that, and says what it costs everybody else:
//
//	go -C examples/benchmark run . overload
//
// The cases are in overload_child.go. Each gets three new servers. They and the heavy caller
// are processes of their own, so each peak of resident memory is one process's. This process is
// another client of the same server, the leader, and renews a lease every 10 ms.

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/quorate/quorate/raftnode/client"
)

type overloadOptions struct {
	cases    []overloadCase
	percents []int
	dir      string
}

func parseOverloadFlags(args []string, usage io.Writer) (opts overloadOptions, err error) {
	flags := flag.NewFlagSet("benchmark overload", flag.ContinueOnError)
	cases := flags.String("cases", nameList(overloadCases), "the cases to measure")
	sizes := flags.String("sizes", "100,1000", "how many calls each case makes, in percent of its usual number")
	flags.StringVar(&opts.dir, "dir", os.TempDir(), "where to keep data")
	if err := parseOnlyFlags(flags, args, usage, "overload takes only flags"); err != nil {
		return opts, err
	}
	if opts.cases, err = choose("case", overloadCases, *cases); err != nil {
		return opts, err
	}
	opts.percents, err = parseSizes(*sizes, 1)
	return opts, err
}

func runOverload(ctx context.Context, opts overloadOptions, out, progress io.Writer) error {
	r := newReport(out, progress)
	r.line("%s. Each figure is taken once.", describeHost())
	for _, c := range opts.cases {
		for _, percent := range opts.percents {
			count := max(c.usual*percent/100, 1)
			r.line("\n%s %s", grouped(count), c.title)
			if err := inNewSite(opts.dir, func(place site) error { return overload(ctx, r, place, c, count) }); err != nil {
				return fmt.Errorf("%s, at %d%%: %w", c, percent, err)
			}
		}
	}
	r.conclude()
	return nil
}

func overload(ctx context.Context, r *report, place site, c overloadCase, count int) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Minute)
	defer cancel()
	var servers []*child
	for _, n := range founders {
		server, err := spawn(ctx, childOrder{Role: asServer, Name: n.String(), Dir: place.dir(n), Listen: place.address(n), Seeds: place.seeds(), Machine: true})
		if err != nil {
			return err
		}
		defer server.kill()
		servers = append(servers, server)
	}
	for _, server := range servers {
		if err := server.read(&childReport{}); err != nil {
			return err
		}
	}
	seeds := place.seeds()[:1]
	other, err := client.Connect(ctx, client.Config{Seeds: seeds, SeedsOnly: true})
	if err != nil {
		return err
	}
	defer other.Close()
	if err := errors.Join(other.Members().Transfer(ctx, founders[0].String()), c.prepare(ctx, other)); err != nil {
		return err
	}
	before, err := worstOf(servers)
	if err != nil {
		return err
	}

	defer r.saying(c.name)()
	var heavy heavyReport
	renewals, err := renewDuring(ctx, other, func(ctx context.Context) (err error) {
		heavy, err = runChild[heavyReport](ctx, childOrder{Role: asHeavyCaller, Name: c.name, Count: count, Seeds: seeds})
		return err
	})
	if err != nil {
		return err
	}
	after, err := worstOf(servers)
	if err != nil {
		return err
	}
	r.result("all are done in", showTime(heavy.Took), "none failed")
	r.result("a server's peak memory", showBytes(after.Peak), showBytes(before.Peak)+" before")
	r.result("the caller's peak memory", showBytes(heavy.Peak))
	r.result("elections", grouped(int(after.Term-before.Term)), r.verdict("none", after.Term == before.Term))
	r.result("another client's renewals, p99", showTime(percentile(renewals, 99)), "the slowest "+showTime(slices.Max(renewals)))
	return nil
}

// worstOf returns the highest peak of memory and the highest term among the servers.
func worstOf(servers []*child) (worst childReport, _ error) {
	for _, server := range servers {
		var seen childReport
		if _, err := io.WriteString(server.input, "{}\n"); err != nil {
			return worst, err
		}
		if err := server.read(&seen); err != nil {
			return worst, err
		}
		worst.Peak, worst.Term = max(worst.Peak, seen.Peak), max(worst.Term, seen.Term)
	}
	return worst, nil
}

// renewDuring renews a lease while work runs, and returns how long the renewals took, sorted.
func renewDuring(ctx context.Context, c *client.Client, work func(context.Context) error) (took []time.Duration, _ error) {
	held, err := c.Leases().Grant(ctx, longTTL)
	if err != nil {
		return nil, err
	}
	group, ctx := errgroup.WithContext(ctx)
	working, done := context.WithCancel(ctx)
	group.Go(func() error { defer done(); return work(ctx) })
	group.Go(func() error {
		for more := true; more; more = pause(working, 10*time.Millisecond) == nil {
			began := time.Now()
			if _, err := c.Leases().Renew(ctx, held.ID); err != nil {
				return err
			}
			took = append(took, time.Since(began))
		}
		return nil
	})
	err = group.Wait()
	slices.Sort(took)
	return took, err
}
