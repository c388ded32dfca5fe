package client

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode"
)

var soak = flag.Bool("soak", false, "run as many observers as a cluster takes")

const (
	limitOfObservers = 100_000
	fleetTTL         = time.Minute
)

// lightObserver joins and renews as an observer does, on a connection that it shares, and keeps no stream open. One
// host has neither the descriptors for 100,000 connections, nor the processors to reopen as many streams at a failover.
type lightObserver struct {
	conn     *remote
	process  *wire.ObserverProcess
	lease    uint64
	renewals atomic.Int64
}

func joinLightly(ctx context.Context, c *Client, name string) (*lightObserver, error) {
	claim := Config{Name: name, ID: uuid.NewString(), Zone: "east", Tags: map[string]string{"host": name}}.claim()
	o := &lightObserver{conn: c.conn, process: &wire.ObserverProcess{NameKey: claim.GetNameKey(), Nonce: claim.GetDisk()}}
	join := &wire.ObserverJoin{Claim: claim, Ttl: int64(fleetTTL), PruneAfter: int64(time.Hour), Patience: int64(time.Second)}
	var admission wire.ObserverAdmission
	err := c.conn.proposeAsObserver(ctx, &wire.ObserverCommand{Kind: &wire.ObserverCommand_Join{Join: join}}, &admission)
	o.lease = admission.GetLease()
	return o, err
}

func (o *lightObserver) renewEvery(ctx context.Context, period time.Duration) error {
	for wait := rand.N(period); ; wait = period {
		rsm.Sleep(ctx, wait)
		var renewal wire.ObserverRenewal
		err := o.conn.proposeAsObserver(ctx, &wire.ObserverCommand{Kind: &wire.ObserverCommand_Renew{Renew: o.process}}, &renewal)
		if ctx.Err() != nil {
			return nil
		}
		if err != nil || renewal.GetLease() != o.lease {
			return cmp.Or(err, fmt.Errorf("%s has lost its lease", o.process.GetNameKey()))
		}
		o.renewals.Add(1)
	}
}

// With -soak the fleet is as large as the limit, and renews as often as real observers do. -v then shows what each step took.
func TestFleetKeepsItsLeasesThroughAFailoverAndAReplacement(t *testing.T) {
	size, perConnection, period := 20, 10, 100*time.Millisecond
	if *soak {
		size, perConnection, period = limitOfObservers, 500, fleetTTL/3
	}
	must := func(err error) {
		if t.Helper(); err != nil {
			t.Fatal(err)
		}
	}
	timed := func(what string, step func()) {
		t.Helper()
		began := time.Now()
		step()
		t.Logf("%s: %v", what, time.Since(began).Round(time.Millisecond))
	}
	ctx, stop := context.WithTimeout(t.Context(), 10*time.Minute)
	defer stop()

	var seeds []string
	nodes := map[string]*raftnode.Node{}
	start := func(name string) {
		node, err := raftnode.Start(ctx, raftnode.Config{Name: name, Dir: t.TempDir(), Seeds: seeds})
		must(err)
		t.Cleanup(func() { _ = node.Close() })
		nodes[name], seeds = node, append(seeds, node.Status().Address)
	}
	await := func(op *membership.Operation, err error) {
		must(err)
		must(op.Wait(ctx))
	}
	for _, name := range []string{"a", "b", "c"} {
		start(name)
	}
	await(nodes["a"].Members().Set(ctx, []string{"a", "b", "c"}, nil))

	renewing, running := errgroup.WithContext(ctx)
	defer func() {
		stop()
		if err := renewing.Wait(); err != nil {
			t.Error(err)
		}
	}()
	fleet := make([]*lightObserver, size)
	timed("all have joined", func() {
		var joining errgroup.Group
		joining.SetLimit(512)
		for first := 0; first < size; first += perConnection {
			c, err := Connect(ctx, Config{Seeds: []string{seeds[first/perConnection%len(seeds)]}})
			must(err)
			t.Cleanup(func() { _ = c.Close() })
			for i := first; i < first+perConnection; i++ {
				joining.Go(func() (err error) {
					if fleet[i], err = joinLightly(ctx, c, fmt.Sprint("agent-", i)); err == nil {
						renewing.Go(func() error { return fleet[i].renewEvery(running, period) })
					}
					return err
				})
			}
		}
		must(joining.Wait())
	})
	if size == limitOfObservers {
		late, err := Connect(ctx, Config{Seeds: seeds, Name: "late"})
		must(err)
		defer late.Close()
		if err := late.Ready(ctx); !errors.Is(err, ErrLimit) {
			t.Errorf("one observer past the limit: %v", err)
		}
	}

	leader := nodes["a"].Status().Leader
	survivor := nodes[map[string]string{"a": "b", "b": "c", "c": "a"}[leader]]
	timed("a write after the leader is closed", func() {
		must(nodes[leader].Close())
		_, err := survivor.KV().Put(ctx, "k", nil)
		must(err)
	})
	timed("it is replaced", func() {
		start("d")
		await(survivor.Members().Replace(ctx, leader, "d"))
	})
	timed("all have renewed three times more", func() {
		want := make([]int64, size)
		for i, o := range fleet {
			want[i] = o.renewals.Load() + 3
		}
		for i, o := range fleet {
			for o.renewals.Load() < want[i] {
				rsm.Sleep(running, period/20)
				must(context.Cause(running))
			}
		}
	})
	timed("the newcomer lists them", func() {
		roster, err := nodes["d"].Members().List(ctx)
		must(err)
		up := 0
		for _, m := range roster.Members {
			if m.Role == membership.Observer && m.Healthy {
				up++
			}
		}
		if up != size {
			t.Errorf("%d observers are up, of %d", up, size)
		}
	})
}
