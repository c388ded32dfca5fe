package main

// The command "soak" keeps a cluster under a light, steady load for a long time,
// and says whether its disk and memory level off:
//
//	go -C examples/benchmark run . soak
//
// The first third of the run fills what is bounded: the log, the memtables and the
// caches. Each gauge's mean over the last third is then compared with its mean over
// the middle one. soakload.go says how the load lets a healthy node level off by then.

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	soakSamples = 360
	// soakLines is how many of the samples are printed.
	soakLines = 15
)

type soakOptions struct {
	duration time.Duration
	rate     int
	dir      string
}

func parseSoakFlags(args []string, usage io.Writer) (soakOptions, error) {
	var opts soakOptions
	flags := flag.NewFlagSet("benchmark soak", flag.ContinueOnError)
	flags.DurationVar(&opts.duration, "duration", 30*time.Minute, "how long to keep the load up")
	flags.IntVar(&opts.rate, "rate", 200, "how many operations are offered each second")
	flags.StringVar(&opts.dir, "dir", os.TempDir(), "where to keep data, which takes up to a gigabyte")
	if err := parseOnlyFlags(flags, args, usage, "soak takes only flags"); err != nil {
		return opts, err
	}
	var faults []error
	if opts.duration < time.Second {
		faults = append(faults, errors.New("-duration must be a second or more"))
	}
	if opts.rate < 1 || opts.rate > maxSoakRate {
		faults = append(faults, fmt.Errorf("-rate must be from 1 to %d", maxSoakRate))
	}
	return opts, errors.Join(faults...)
}

// runSoak fails if a write does, or if a replica ends up with the wrong keys. A
// gauge that does not level off is a missed target, and no error.
func runSoak(ctx context.Context, opts soakOptions, out, progress io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, opts.duration+2*patience)
	defer cancel()
	r := newReport(out, progress)
	r.line("%s. Three voters and a client in this process, offered %d operations a second for %v.\n", describeHost(), opts.rate, opts.duration)
	err := inNewSite(opts.dir, func(place site) (err error) {
		c := &quorateCluster{site: place}
		defer func() { err = errors.Join(err, c.close()) }()
		return soak(ctx, c, opts, r)
	})
	if err == nil {
		r.conclude()
	}
	return err
}

func soak(ctx context.Context, c *quorateCluster, opts soakOptions, r *report) (err error) {
	leader, err := establish(ctx, c)
	if err != nil {
		return err
	}
	client, err := c.connect(ctx, leader.nextFounder())
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, client.close()) }()

	load := &soakLoad{soakOptions: opts, cluster: c, client: client, workload: newWorkload(0)}
	term, meter := c.nodes[leader].Status().Term, startCPUMeter()
	var samples []sample
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() error { return load.run(groupCtx) })
	group.Go(func() (err error) {
		samples, err = followSoak(groupCtx, load, r)
		return err
	})
	if err := group.Wait(); err != nil {
		return err
	}

	done := int(load.done.Load())
	r.line("")
	r.result("operations", grouped(done), showRate(float64(done)/time.Since(meter.began).Seconds()),
		showBytes(float64(load.written.Load()))+" of values", coreShare.format(meter.cores())+" of a core")
	r.result("elections", fmt.Sprint(c.nodes[leader].Status().Term-term))
	if err := load.check(ctx); err != nil {
		return err
	}
	r.result("leases that ran out", grouped(int(load.granted.Load())), "each exactly once; every replica has the keys last written")
	judgeLevels(r, samples, opts.duration)
	return nil
}

// followSoak samples the gauges until the duration is over.
func followSoak(ctx context.Context, load *soakLoad, r *report) (samples []sample, err error) {
	defer r.showing(func() string { return grouped(int(load.done.Load())) + " operations" })()
	began, printed := time.Now(), 0
	for at := time.Duration(0); at < load.duration; {
		if err := pause(ctx, max(load.duration/soakSamples, burstEvery)); err != nil {
			return nil, err
		}
		at = time.Since(began)
		s := sample{at: at, written: float64(load.written.Load())}
		var shown []string
		for _, g := range gauges {
			value, err := g.read(load.cluster.site)
			if err != nil {
				return nil, fmt.Errorf("sampling %s: %w", g.name, err)
			}
			s.values, shown = append(s.values, value), append(shown, g.name+" "+g.unit.format(value))
		}
		samples = append(samples, s)
		if due := int(soakLines * at / load.duration); due > printed {
			printed = due
			r.line("  %7v  %s", at.Round(time.Second), strings.Join(shown, ", "))
		}
	}
	return samples, nil
}
