package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
)

// subject is the system that the targets are about. The others are its peers.
const subject = "quorate"

// Every system has these timeouts, by default or by setting. Each waits a random
// time, of at least the election timeout, for a silent leader.
const (
	electionTimeout   = time.Second
	heartbeatInterval = electionTimeout / 10
)

// systems lists what can be measured. A variant's name is its original's, a hyphen, and what
// differs.
var systems = []system{
	{name: subject, open: openQuorate},
	{name: "etcd", open: openEtcd},
	{name: "etcd-unchecked", open: openUncheckedEtcd, only: []string{"replace", "resize", "link-replace"}},
	{name: "hashicorp", open: openHashicorp},
	// Its reads are not linearizable, so it is shown but is not of the family that targets name.
	{name: "unchecked-hashicorp", open: openUncheckedHashicorp, only: []string{"reads-1", "reads-512", "link-reads"}},
	{name: "dragonboat", open: openDragonboat},
	{name: "dragonboat-tan", open: openTanDragonboat, only: []string{
		"puts-1", "puts-64", "puts-512", "proposals-512", "stored-512", "follower-1", "follower-512", "replace", "resize", "graceful-stop",
	}},
}

// A system is something to measure.
type system struct {
	name string
	// open starts nothing, and touches neither disk nor network.
	open func(site) cluster
	// only, if set, names the rows in which a variant differs from its original.
	only []string
}

func (s system) String() string { return s.name }

func (s system) family() string { return familyOf(s.name) }

// familyOf returns the name of a variant's original, and an original's own.
func familyOf(system string) string {
	family, _, _ := strings.Cut(system, "-")
	return family
}

func (s system) takesPartIn(r row) bool {
	return (s.only == nil || slices.Contains(s.only, r.name)) && r.measurement.suits(s.open(site{}))
}

// A cluster is what every system can do. The interfaces after it are
// capabilities: a system takes part in the rows that need no more than it has.
type cluster interface {
	// found starts the founders, together or in turn, whichever is quicker for
	// this system. It waits for no leader.
	found(ctx context.Context) error
	// leads says whether n is running and believes that it leads.
	leads(n node) bool
	// put returns once a majority has synced the write and n has applied it.
	put(ctx context.Context, n node, key string, value []byte) error
	// holds says whether n has applied a put of key, without asking other nodes.
	holds(ctx context.Context, n node, key string) (bool, error)
	// network returns the link between the nodes.
	network() *link
	// address returns where others reach n.
	address(n node) string
	// close stops whatever has been started.
	close() error
}

// A granter has leases.
type granter interface {
	cluster
	// grant returns once a majority has synced the lease and n has applied it.
	grant(ctx context.Context, n node, ttl time.Duration) error
}

// A reconfigurer changes its voters.
type reconfigurer interface {
	cluster
	// settle waits until a new cluster is as willing to change as an old one.
	settle(ctx context.Context) error
	// change starts the newcomers and makes them voters. Once each has applied
	// the entry that gave it its vote, it removes the leavers. It returns when
	// the leader has applied their removal, without stopping them.
	change(ctx context.Context, leader node, newcomers, leavers []node) error
	// voters returns the voters' addresses, as the leader has them.
	voters(ctx context.Context, leader node) ([]string, error)
}

// A stopper can have its leader stopped, and goes on serving.
type stopper interface {
	cluster
	// halt stops n and closes its connections, without notifying the others.
	halt(ctx context.Context, n node) error
	// retire has n transfer leadership, and then stop.
	retire(ctx context.Context, n node) error
	// putDespite makes one attempt at a put while the node doomed is being stopped. Each
	// system uses whichever route recovers soonest.
	putDespite(ctx context.Context, doomed node, key string, value []byte) error
}

// A ticker is a system whose every timer tick costs CPU. It uses the short tick that its
// documentation recommends, except in rows that are limited by CPU and never wait for a
// tick.
type ticker interface {
	cluster
	// tickCoarsely is called before found, and changes no timeout.
	tickCoarsely()
}

// tuneFor is called before found, and selects a ticker's coarse tick unless there is exactly
// one caller. With no caller the row measures CPU, and with many it is limited by CPU. A
// lone caller leaves CPU to spare.
func tuneFor(c cluster, callers int) {
	if c, ok := c.(ticker); ok && callers != 1 {
		c.tickCoarsely()
	}
}

// A node is the index of a node in a cluster, whether or not that node is running.
type node int

const maxNodes = 5

var founders = []node{0, 1, 2}

var founderNames = strings.Split(nameList(founders), ",")

func (n node) String() string { return fmt.Sprintf("node-%d", int(n)) }

// nextFounder returns a founder other than n.
func (n node) nextFounder() node { return (n + 1) % node(len(founders)) }

// together starts nodes at the same time, as their machines would.
func together(nodes []node, start func(node) error) error {
	var group errgroup.Group
	for _, n := range nodes {
		group.Go(func() error {
			if err := start(n); err != nil {
				return fmt.Errorf("starting %v: %w", n, err)
			}
			return nil
		})
	}
	return group.Wait()
}

// pollInterval is the most that waiting for a condition adds to a figure.
const pollInterval = time.Millisecond

// until polls done until it says yes or fails.
func until(ctx context.Context, what string, done func() (bool, error)) error {
	for {
		ok, err := done()
		if ok && err == nil {
			return nil
		}
		if err == nil {
			err = pause(ctx, pollInterval)
		}
		if err != nil {
			return fmt.Errorf("waiting until %s: %w", what, err)
		}
	}
}

// ignoring returns nil if err is the expected error, and otherwise err.
func ignoring(expected, err error) error {
	if errors.Is(err, expected) {
		return nil
	}
	return err
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// awaitCaughtUp waits until caughtUp is true of each of the nodes in turn.
func awaitCaughtUp(ctx context.Context, nodes []node, caughtUp func(node) bool) error {
	for _, n := range nodes {
		if err := until(ctx, fmt.Sprintf("%v has caught up", n), func() (bool, error) { return caughtUp(n), nil }); err != nil {
			return err
		}
	}
	return nil
}

// findLeader waits until a founder leads.
func findLeader(ctx context.Context, c cluster) (node, error) {
	var i int
	err := until(ctx, "there is a leader", func() (bool, error) {
		i = slices.IndexFunc(founders, c.leads)
		return i >= 0, nil
	})
	if err != nil {
		return 0, err
	}
	return founders[i], nil
}

// establish founds c, and returns its leader once every founder is working.
func establish(ctx context.Context, c cluster) (node, error) {
	if err := c.found(ctx); err != nil {
		return 0, err
	}
	leader, err := findLeader(ctx, c)
	if err != nil {
		return 0, err
	}
	return leader, replicate(ctx, c, leader, "established", founders)
}

// replicate proves that nodes follow the leader, by seeing a new key reach them.
func replicate(ctx context.Context, c cluster, leader node, key string, nodes []node) error {
	if err := c.put(ctx, leader, key, []byte(key)); err != nil {
		return fmt.Errorf("putting %q: %w", key, err)
	}
	var errs []error
	for _, n := range nodes {
		errs = append(errs, until(ctx, fmt.Sprintf("%v holds %q", n, key), func() (bool, error) {
			return c.holds(ctx, n, key)
		}))
	}
	return errors.Join(errs...)
}
