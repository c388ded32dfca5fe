package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// leaseParts is what the leases command measures. Each part fills a new cluster for each
// size, and takes every figure once. Where etcd takes part it goes first, at a size that it
// can reach, so that quorate's figures can be judged as they come. A comment on each part
// says what is timed.
var leaseParts = []leasePart{
	{"live", "live leases", true, chosenSizes, nil, (*leaseTrial).live},
	{"together", "leases due at one moment", true, chosenSizes, nil, (*leaseTrial).together},
	{"scattered", "leases due in random order", true, chosenSizes, nil, (*leaseTrial).scattered},
	{"clientv3", "leases granted through etcd's clientv3", true, func(o leaseOptions) []int { return []int{o.clientv3Size} }, lessor.serveEtcdAPI, withClientv3((*leaseTrial).timeUntilGone)},
	{"restore", "leases backed up, and restored on a lone node", false, chosenSizes, nil, (*leaseTrial).restored},
	{"keys", "leases with ten keys each", false, keyedSize, nil, (*leaseTrial).keyed},
	{"link", "leases with ten keys each, over a 40 ms link", false, keyedSize, func(c lessor) { c.network().use(roundTrip) }, (*leaseTrial).keyedOverLink},
	{"churn", "grants flat out on short TTLs", false, func(leaseOptions) []int { return []int{0} }, nil, (*leaseTrial).churn},
}

type leasePart struct {
	name, title string
	hasPeer     bool
	sizes       func(leaseOptions) []int // Zero is for a part that no count bounds.
	prepare     func(lessor)             // If set, it is called before the nodes start.
	measure     func(*leaseTrial, context.Context) error
}

func (p leasePart) String() string { return p.name }

func chosenSizes(o leaseOptions) []int { return o.sizes }
func keyedSize(o leaseOptions) []int   { return []int{o.keyed} }

// leaseOptions is what the flags of the leases command choose.
type leaseOptions struct {
	parts   []leasePart
	systems []system

	sizes                         []int // Smallest first.
	etcdSize, clientv3Size, keyed int

	duration, sample, churn time.Duration
	slack                   float64
	dir, cpuProfile         string
}

// minLeases is the fewest leases with which every part means something.
const minLeases = 2 * survivorEvery

func parseLeaseFlags(args []string, usage io.Writer) (leaseOptions, error) {
	var opts leaseOptions
	lessors := slices.DeleteFunc(slices.Clone(systems), func(s system) bool {
		_, hasLeases := s.open(site{}).(lessor)
		return !hasLeases || s.only != nil
	})
	flags := flag.NewFlagSet("benchmark leases", flag.ContinueOnError)
	partList := flags.String("parts", nameList(leaseParts), "the parts to measure")
	systemList := flags.String("systems", nameList(lessors), "the systems to measure")
	sizeList := flags.String("sizes", "2_000_000,20_000_000", "how many leases quorate holds, in live, together, scattered and restore")
	flags.IntVar(&opts.etcdSize, "etcd-size", 200_000, "how many leases etcd holds")
	flags.IntVar(&opts.keyed, "keyed", 100_000, "how many leases have keys, in keys and link")
	flags.IntVar(&opts.clientv3Size, "clientv3-size", 1_000_000, "how many leases quorate holds, in clientv3")
	flags.DurationVar(&opts.duration, "duration", 5*time.Second, "how long to measure a rate, or an idle writer")
	flags.DurationVar(&opts.sample, "sample", 25*time.Second, "how long to watch etcd reap")
	flags.DurationVar(&opts.churn, "churn", 5*time.Minute, "how long to grant flat out, in churn")
	flags.Float64Var(&opts.slack, "slack", 1.5, "how many times its estimate a fill may take before its leases fall due")
	flags.StringVar(&opts.dir, "dir", os.TempDir(), "where to keep data, which takes some gigabytes")
	flags.StringVar(&opts.cpuProfile, "cpuprofile", "", "write a CPU profile of the run, tagged by part and system, to `file`")
	if err := parseOnlyFlags(flags, args, usage, "choose with -parts and -sizes"); err != nil {
		return opts, err
	}

	var badPart, badSystem, badSize error
	opts.parts, badPart = choose("part", leaseParts, *partList)
	opts.systems, badSystem = choose("system", lessors, *systemList)
	opts.sizes, badSize = parseSizes(*sizeList, minLeases)
	faults := []error{badPart, badSystem, badSize}
	if min(opts.etcdSize, opts.clientv3Size, opts.keyed) < minLeases {
		faults = append(faults, fmt.Errorf("-etcd-size, -clientv3-size and -keyed must be %d or more", minLeases))
	}
	if min(opts.duration, opts.sample, opts.churn) <= 0 || opts.slack < 1 {
		faults = append(faults, errors.New("-duration, -sample and -churn must be above zero, and -slack 1 or more"))
	}
	return opts, errors.Join(faults...)
}

// leaseRun is what the trials of one run share.
type leaseRun struct {
	leaseOptions
	*report
	// figures holds what later trials compare themselves with.
	figures map[leaseFigure]float64
}

type leaseFigure struct {
	name, system string
	size         int
}

// A leaseTrial is one part on one system at one size.
type leaseTrial struct {
	*leaseRun
	part   leasePart
	system system
	size   int

	cluster lessor
	leader  node
	// client, if set, is what fills the cluster.
	client *clientv3.Client
}

// runLeases prints each result to out as soon as it is known. Trials take
// minutes, so one that fails does not keep the rest from running.
func runLeases(ctx context.Context, opts leaseOptions, out, progress io.Writer) error {
	r := &leaseRun{opts, newReport(out, progress), map[leaseFigure]float64{}}
	trials := r.schedule()
	if len(trials) == 0 {
		return errors.New("none of the chosen systems takes part in the chosen parts")
	}
	stopProfile, err := startCPUProfile(opts.cpuProfile)
	if err != nil {
		return err
	}
	r.line("%s. Three voters in this process. Each figure is taken once.", describeHost())

	var faults []error
	for _, t := range trials {
		r.line("\n%v", &t)
		if err := t.run(ctx); err != nil {
			r.result("FAILED", err.Error())
			faults = append(faults, fmt.Errorf("%v: %w", &t, err))
		}
		if ctx.Err() != nil {
			break
		}
	}
	r.conclude()
	return errors.Join(append(faults, stopProfile())...)
}

func (r *leaseRun) schedule() (trials []leaseTrial) {
	for _, part := range r.parts {
		for _, s := range slices.Backward(r.systems) {
			sizes := part.sizes(r.leaseOptions)
			if s.name != subject {
				if sizes = []int{r.etcdSize}; !part.hasPeer {
					continue
				}
			}
			for _, size := range sizes {
				trials = append(trials, leaseTrial{leaseRun: r, part: part, system: s, size: size})
			}
		}
	}
	return trials
}

func (t *leaseTrial) String() string {
	if t.size == 0 {
		return fmt.Sprintf("%v, %s", t.system, t.part.title)
	}
	return fmt.Sprintf("%v, %s %s", t.system, grouped(t.size), t.part.title)
}

// run takes the trial by value, so that the cluster's memory can be freed once it returns.
func (t leaseTrial) run(ctx context.Context) error {
	longest := 5*patience + 10*t.duration + t.sample + t.leaseOptions.churn + time.Duration(t.size)*time.Millisecond
	ctx, cancel := context.WithTimeout(ctx, longest)
	defer cancel()
	return t.system.use(ctx, t.dir, t.part.name, func(ctx context.Context, c cluster) (err error) {
		t.cluster = c.(lessor) //nolint:errcheck // The flags offer no other system.
		if t.part.prepare != nil {
			t.part.prepare(t.cluster)
		}
		if t.leader, err = establish(ctx, c); err != nil {
			return err
		}
		return t.part.measure(&t, ctx)
	})
}

// ours returns the trial's cluster if it is quorate's, and otherwise nil.
func (t *leaseTrial) ours() *quorateCluster {
	c, _ := t.cluster.(*quorateCluster)
	return c
}

// note keeps one of this trial's figures for later ones.
func (t *leaseTrial) note(name string, value float64) {
	t.figures[leaseFigure{name, t.system.name, t.size}] = value
}

// besideEtcd notes a figure and, if it is quorate's, compares it with etcd's.
func (t *leaseTrial) besideEtcd(name string, value float64, b bound, ratio float64) string {
	if t.note(name, value); t.ours() == nil {
		return ""
	}
	return t.compare(value, t.figures[leaseFigure{name, "etcd", t.etcdSize}], target{b, ratio, "etcd"})
}

// atSmallest returns quorate's figure at the smallest size, if this trial is
// quorate's at a larger one.
func (t *leaseTrial) atSmallest(name string) (float64, bool) {
	value, ok := t.figures[leaseFigure{name, subject, t.sizes[0]}]
	return value, ok && t.ours() != nil && t.size > t.sizes[0]
}
