package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"iter"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode/client"
)

// The observers command runs many observers on three voters, at each size in turn. Every
// server is a process of its own, so its CPU and memory are its alone, and so is each fleet
// of observers. All share this machine's cores, so the times at a large size include waiting
// for one. A comment on each step says what is timed.
type observerOptions struct {
	sizes           []int // Smallest first.
	fleet, changes  int
	ttl, duration   time.Duration
	spread          time.Duration
	dir, cpuProfile string
}

func parseObserverFlags(args []string, usage io.Writer) (opts observerOptions, err error) {
	flags := flag.NewFlagSet("benchmark observers", flag.ContinueOnError)
	sizeList := flags.String("sizes", "1_000,10_000", "how many observers the cluster holds")
	flags.IntVar(&opts.fleet, "fleet", 5000, "how many observers share a process, each with up to three descriptors")
	flags.IntVar(&opts.changes, "changes", 100, "how many times one more observer joins and leaves")
	flags.DurationVar(&opts.ttl, "ttl", 10*time.Second, "the TTL of the observers' leases")
	flags.DurationVar(&opts.duration, "duration", 10*time.Second, "how long to measure the CPU of a cluster at rest")
	flags.DurationVar(&opts.spread, "spread", 3*time.Minute, "how long to wait for the observers to spread out evenly")
	flags.StringVar(&opts.dir, "dir", os.TempDir(), "where to keep data")
	flags.StringVar(&opts.cpuProfile, "cpuprofile", "", "write a CPU profile of each process that stops gracefully, to `prefix`.NAME.N")
	if err := parseOnlyFlags(flags, args, usage, "choose with -sizes"); err != nil {
		return opts, err
	}
	if min(opts.fleet, opts.changes) < 1 || min(opts.duration, opts.spread) <= 0 || opts.ttl < lease.MinTTL {
		return opts, errors.New("-fleet, -changes, -duration and -spread must be above zero, and -ttl 100ms or more")
	}
	opts.sizes, err = parseSizes(*sizeList, 1)
	return opts, err
}

// observerFigures is what a larger size is compared with.
type observerFigures struct {
	size                 int
	join, swap           time.Duration
	change, promptChange time.Duration
	cpuEach, memoryEach  float64
}

// observerCluster is one cluster with its observers.
type observerCluster struct {
	*report
	site
	opts        observerOptions
	seen, first observerFigures

	servers  [maxNodes]*child
	fleets   []*child
	children []*child // All that were ever started.
	operator *client.Client

	// leases holds each observer's lease as of the last look, by its name.
	leases     map[string]lease.ID
	jeopardies int
}

func runObservers(ctx context.Context, opts observerOptions, out, progress io.Writer) error {
	r := newReport(out, progress)
	r.line("%s, shared by three servers and all the observers. TTL %v.", describeHost(), opts.ttl)
	var first observerFigures
	for i, size := range opts.sizes {
		r.line("\n%s observers", grouped(size))
		c := &observerCluster{report: r, opts: opts, seen: observerFigures{size: size}, first: first}
		if err := inNewSite(opts.dir, func(place site) error { return c.measure(ctx, place) }); err != nil {
			return fmt.Errorf("%d observers: %w", size, err)
		}
		if i == 0 {
			first = c.seen
		}
	}
	r.line("\n%d targets met, %d missed.", r.met, r.missed)
	return nil
}

func (c *observerCluster) measure(ctx context.Context, place site) (err error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Minute+c.opts.duration+2*c.opts.spread+3*c.opts.ttl)
	defer cancel()
	c.site = place
	defer func() {
		for _, child := range c.children {
			child.kill()
		}
	}()
	if err := c.start(ctx, founders...); err != nil {
		return err
	}
	if c.operator, err = client.Connect(ctx, client.Config{Seeds: c.seeds()}); err != nil {
		return err
	}
	defer c.operator.Close()
	for _, step := range []func(context.Context) error{c.joinAndRest, c.changeOne, c.killLeader, c.restartAll, c.replaceVoter} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	for _, fleet := range c.fleets {
		err = errors.Join(err, fleet.stop())
	}
	return err
}

// spawnAll starts children together, and waits until they are ready.
func (c *observerCluster) spawnAll(ctx context.Context, orders []childOrder) ([]*child, error) {
	from := len(c.children)
	for _, order := range orders {
		if c.opts.cpuProfile != "" {
			order.CPUProfile = fmt.Sprintf("%s.%s.%d", c.opts.cpuProfile, cmp.Or(order.Name, "fleet"), len(c.children))
		}
		child, err := spawn(ctx, order)
		if err != nil {
			return nil, err
		}
		c.children = append(c.children, child)
	}
	for _, child := range c.children[from:] {
		if err := child.read(new(childReport)); err != nil {
			return nil, err
		}
	}
	return slices.Clone(c.children[from:]), nil
}

func (c *observerCluster) start(ctx context.Context, nodes ...node) error {
	orders := make([]childOrder, len(nodes))
	for i, n := range nodes {
		orders[i] = childOrder{Role: asServer, Seeds: c.seeds(), Name: n.String(), Dir: c.dir(n), Listen: c.address(n)}
	}
	started, err := c.spawnAll(ctx, orders)
	if err != nil {
		return err
	}
	for i, n := range nodes {
		c.servers[n] = started[i]
	}
	return nil
}

func askAll(children []*child, q childQuestion) ([]childReport, error) {
	reports := make([]childReport, len(children))
	for i, child := range children {
		if err := json.NewEncoder(child.input).Encode(q); err != nil {
			return nil, err
		}
		if err := child.read(&reports[i]); err != nil {
			return nil, err
		}
	}
	return reports, nil
}

// against compares a figure with the same figure at the smallest size.
func (c *observerCluster) against(ours, theirs, ratio float64) string {
	t := target{peer: "that at " + grouped(c.first.size)}
	if ratio > 0 {
		t.bound, t.ratio = atMost, ratio
	}
	return c.compare(ours, theirs, t)
}

// joinAndRest starts the observers. The time is measured from the start of their processes
// until the last has a live session. Then nothing happens but renewals, which after a third
// of the TTL are all under way.
func (c *observerCluster) joinAndRest(ctx context.Context) error {
	defer c.saying("the observers are joining, and then at rest")()
	servers := c.servers[:len(founders)]
	empty, err := askAll(servers, childQuestion{Memory: true})
	if err != nil {
		return err
	}
	var orders []childOrder
	for first := 0; first < c.seen.size; first += c.opts.fleet {
		orders = append(orders, childOrder{Role: asFleet, Seeds: c.seeds(), First: first, Count: min(c.opts.fleet, c.seen.size-first), TTL: c.opts.ttl})
	}
	began := time.Now()
	if c.fleets, err = c.spawnAll(ctx, orders); err != nil {
		return err
	}
	c.seen.join = time.Since(began) / time.Duration(c.seen.size)
	c.result("all have joined", showTime(time.Since(began)), showTime(c.seen.join)+" each", c.against(c.seen.join.Seconds(), c.first.join.Seconds(), 2))
	if _, err := c.checkLeases(ctx); err != nil {
		return err
	}

	if err := pause(ctx, c.opts.ttl/3); err != nil {
		return err
	}
	before, err := askAll(servers, childQuestion{})
	if began = time.Now(); err != nil {
		return err
	}
	if err := pause(ctx, c.opts.duration); err != nil {
		return err
	}
	after, err := askAll(servers, childQuestion{})
	if err != nil {
		return err
	}
	rested := time.Since(began)
	full, err := askAll(servers, childQuestion{Memory: true})
	if err != nil {
		return err
	}
	following, err := c.following(founders)
	if err != nil {
		return err
	}
	for i, n := range founders {
		c.showServer(n, following[i], (after[i].CPU-before[i].CPU).Seconds()/rested.Seconds(), empty[i], full[i])
	}
	c.result("CPU an observer, on all servers", fmt.Sprintf("%.0f µs/s", c.seen.cpuEach*1e6), c.against(c.seen.cpuEach, c.first.cpuEach, 1.5))
	c.result("live memory, likewise", showKiB(c.seen.memoryEach), c.against(c.seen.memoryEach, c.first.memoryEach, 1.5))
	return c.countDown(ctx, "marked down at rest")
}

// showServer prints a server's CPU and memory divided by the number of all observers, since
// it stores every observer's record. It also prints its memory divided by only the observers
// that are connected to it. That overstates what each would cost if all were connected.
func (c *observerCluster) showServer(n node, following int, cores float64, empty, full childReport) {
	const limit = 100 << 10
	size, live, resident := float64(c.seen.size), full.Live-empty.Live, full.Resident-empty.Resident
	c.seen.cpuEach, c.seen.memoryEach = c.seen.cpuEach+cores/size, c.seen.memoryEach+live/size
	c.result(n.String()+": CPU an observer", fmt.Sprintf("%.0f µs/s", cores/size*1e6), fmt.Sprintf("%.1f%% of a core", cores*100), grouped(following)+" follow it")
	c.result(n.String()+": resident memory each", showKiB(resident/size)+" "+c.verdict("≤ 100 KiB", resident/size <= limit))
	each := live / float64(max(following, 1))
	c.result(n.String()+": live memory each", showKiB(live/size), showKiB(each)+" for each that follows it "+c.verdict("≤ 100 KiB", each <= limit))
}

func showKiB(n float64) string { return fmt.Sprintf("%.1f KiB", n/1024) }

// checkLeases reads the roster, and returns how many observers have a different lease than at the
// previous call, or none. An observer that was marked down, however briefly, has lost its
// lease.
func (c *observerCluster) checkLeases(ctx context.Context) (down int, err error) {
	roster, err := c.operator.Members().List(ctx)
	if err != nil {
		return 0, err
	}
	if roster.Observers != c.seen.size {
		return 0, fmt.Errorf("the roster has %d observers", roster.Observers)
	}
	last := c.leases
	c.leases = map[string]lease.ID{}
	for _, m := range roster.Members {
		if c.leases[m.Name] = m.Lease; m.Role == membership.Observer && (m.Lease == 0 || m.Lease != last[m.Name]) {
			down++
		}
	}
	return down, nil
}

func (c *observerCluster) countDown(ctx context.Context, what string) error {
	down, err := c.checkLeases(ctx)
	if err != nil {
		return err
	}
	fleets, err := askAll(c.fleets, childQuestion{})
	before := c.jeopardies
	c.jeopardies = 0
	for _, fleet := range fleets {
		c.jeopardies += fleet.Jeopardies
	}
	c.result(what, grouped(down)+" "+c.verdict("none", down == 0), grouped(c.jeopardies-before)+" were in jeopardy for the first time")
	return err
}

// countDownAfterTTL waits until every lease has been renewed or has run out, and counts the latter.
// The cluster may be extending the lease of an observer that is not ready, so it waits for those too.
func (c *observerCluster) countDownAfterTTL(ctx context.Context, what string) error {
	for wait := c.opts.ttl * 6 / 5; ; wait = c.opts.ttl / 10 {
		if err := pause(ctx, wait); err != nil {
			return err
		}
		fleets, err := askAll(c.fleets, childQuestion{})
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(fleets, func(r childReport) bool { return r.Waiting > 0 }) {
			return c.countDown(ctx, what)
		}
	}
}

// changeOne times one more observer from its Connect until it has joined and left, while a
// watcher follows the whole roster. The fastest are those that least often waited for a core
// behind the other observers' renewals.
func (c *observerCluster) changeOne(ctx context.Context) error {
	next, stop := iter.Pull2(c.operator.Members().Watch(ctx))
	defer stop()
	if _, err, _ := next(); err != nil {
		return err
	}
	times := make([]time.Duration, c.opts.changes)
	for i := range times {
		began := time.Now()
		o, err := startObserver(ctx, c.seeds(), "one-more", c.opts.ttl)
		if err == nil {
			err = o.Leave(ctx)
		}
		for e := (membership.Event{}); err == nil && e.Type != membership.EventLeft; {
			e, err, _ = next()
		}
		if times[i] = time.Since(began); err != nil {
			return err
		}
	}
	slices.Sort(times)
	c.seen.change, c.seen.promptChange = times[len(times)/2], times[len(times)/10]
	c.result("one more joins and leaves", showTime(c.seen.change), "median", c.against(c.seen.change.Seconds(), c.first.change.Seconds(), 2))
	c.result("the fastest tenth of those", showTime(c.seen.promptChange), c.against(c.seen.promptChange.Seconds(), c.first.promptChange.Seconds(), 2))
	return nil
}

func (c *observerCluster) killLeader(ctx context.Context) error {
	defer c.saying("the leader has been killed")()
	roster, err := c.operator.Members().List(ctx, membership.ServersOnly())
	leader := slices.IndexFunc(founders, func(n node) bool { return n.String() == roster.Leader })
	if leader < 0 {
		return errors.Join(errors.New("no founder leads"), err)
	}
	c.servers[leader].kill()
	if err := c.countDownAfterTTL(ctx, "marked down by a leader's kill"); err != nil {
		return err
	}
	return c.start(ctx, node(leader))
}

// restartAll shuts each server down as soon as the last is ready again.
func (c *observerCluster) restartAll(ctx context.Context) error {
	defer c.saying("the servers are restarting")()
	began := time.Now()
	for _, n := range founders {
		if err := errors.Join(c.servers[n].stop(), c.start(ctx, n)); err != nil {
			return err
		}
	}
	c.result("a rolling restart of all three", showTime(time.Since(began)))
	if err := c.awaitSpread(ctx, founders); err != nil {
		return err
	}
	return c.countDownAfterTTL(ctx, "marked down by that")
}

// awaitSpread reports how many observers each server has now, and again once none has 5% more than
// an equal share, or -spread has passed.
func (c *observerCluster) awaitSpread(ctx context.Context, servers []node) error {
	began, share := time.Now(), (c.seen.size+len(servers)-1)/len(servers)
	for first := true; ; first = false {
		following, err := c.following(servers)
		if err != nil {
			return err
		}
		var counts []string
		served := 0
		for _, n := range following {
			counts, served = append(counts, grouped(n)), served+n
		}
		if first {
			c.result("observers on each server then", strings.Join(counts, " / "))
		}
		if even := served == c.seen.size && slices.Max(following) <= share+share/20; even || time.Since(began) >= c.opts.spread {
			c.result("and "+showTime(time.Since(began))+" later", strings.Join(counts, " / "), c.verdict("within 5% of even", even))
			return nil
		}
		if err := pause(ctx, min(time.Second, c.opts.spread)); err != nil {
			return err
		}
	}
}

// following returns how many observers each of the servers serves.
func (c *observerCluster) following(servers []node) ([]int, error) {
	fleets, err := askAll(c.fleets, childQuestion{})
	counts := make([]int, len(servers))
	for _, fleet := range fleets {
		for i, n := range servers {
			counts[i] += fleet.Following[c.address(n)]
		}
	}
	return counts, err
}

// replaceVoter times the request, the start of the newcomer's process, its snapshot
// and the change of voters. Every observer is told each new roster meanwhile.
func (c *observerCluster) replaceVoter(ctx context.Context) error {
	defer c.saying("a voter is being replaced")()
	const old, newcomer node = 0, 3
	began := time.Now()
	op, err := c.operator.Members().Replace(ctx, old.String(), newcomer.String())
	if err != nil {
		return err
	}
	if err := errors.Join(c.start(ctx, newcomer), op.Wait(ctx)); err != nil {
		return err
	}
	c.seen.swap = time.Since(began)
	c.result("a voter is replaced", showTime(c.seen.swap), c.against(c.seen.swap.Seconds(), c.first.swap.Seconds(), 0))
	if err := c.awaitSpread(ctx, []node{1, 2, newcomer}); err != nil {
		return err
	}
	return c.countDownAfterTTL(ctx, "marked down by that")
}
