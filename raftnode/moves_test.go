package raftnode_test

import (
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode/client"
)

// dialling makes a client's dials fail unless allowed returns true.
func dialling(allowed func(address string) bool) func(*client.Config) {
	return func(config *client.Config) {
		dial := config.Dial
		config.Dial = func(ctx context.Context, address string) (net.Conn, error) {
			if !allowed(address) {
				return nil, errors.New("no route")
			}
			return dial(ctx, address)
		}
	}
}

func TestObserversThatMoveSlowlyAreNotMarkedDownAndADeadOneIs(t *testing.T) {
	for name, move := range map[string]func(cluster){
		"shutdown": func(c cluster) { c.Stop("b") },
		"replace": func(c cluster) {
			c.Start("d")
			c.done(c.members("a").Replace(c.ctx, "b", "d"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, c cluster) {
				// Between them, the observers connect once in each gap. So the last takes longer than
				// the grace period.
				const ttl, gap, grace = 2 * time.Second, 12 * time.Second, 30 * time.Second
				c.Found("a", "b", "c")
				var next atomic.Pointer[time.Time]
				b := c.Address("b")
				slowly := dialling(func(address string) bool {
					due := next.Load()
					return due == nil || address != b && !time.Now().Before(*due) && next.CompareAndSwap(due, new(time.Now().Add(gap)))
				})
				f := c.observeMany(4, func(int) []func(*client.Config) {
					return []func(*client.Config){c.clientSeeds("b"), observerTTL(ttl), slowly}
				})
				events := c.logObservers(c.members("a"))
				next.Store(new(time.Now().Add(gap)))
				c.KillObserver("agent-3")
				delete(f, "agent-3")
				session := c.sessionOf(f["agent-0"])
				move(c)

				time.Sleep(ttl)
				if session.State() != lease.InJeopardy {
					t.Errorf("a session that could not renew for its TTL is %s", session.State())
				}
				c.Eventually("all to be back", func() bool { return f.all(func(v client.Status) bool { return v.WaitingFor == "" }) })
				events.want()
				time.Sleep(ttl + grace)
				events.want("down agent-3")
			})
		})
	}
}

// servers returns the address of each observer's server.
func (f fleet) servers() map[string]string {
	servers := map[string]string{}
	for name, o := range f {
		servers[name] = o.Status().Server
	}
	return servers
}

// awaitSpread waits until each host has the same number of observers. None may move twice
// meanwhile, nor be without a server.
func (c cluster) awaitSpread(f fleet, hosts ...string) {
	c.t.Helper()
	c.Eventually("all to be served", func() bool { return f.all(func(v client.Status) bool { return v.WaitingFor == "" }) })
	at, moved := f.servers(), map[string]bool{}
	c.Eventually("an even spread", func() bool {
		time.Sleep(250 * ms)
		counts := map[string]int{}
		for name, server := range f.servers() {
			if counts[server]++; server != at[name] {
				if moved[name] || server == "" {
					c.t.Fatalf("%s went from %q to %q", name, at[name], server)
				}
				at[name], moved[name] = server, true
			}
		}
		return !slices.ContainsFunc(hosts, func(host string) bool { return counts[c.Address(host)] != len(f)/len(hosts) })
	})
}

func TestObserversSpreadOutAfterARollingRestartAndOntoANewServer(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		hosts := []string{"a", "b", "c"}
		c.Found(hosts...)
		f := c.observeMany(12, func(int) []func(*client.Config) { return nil })
		leases := c.observerLeases()
		for _, host := range hosts {
			c.Stop(host)
			c.Start(host)
			c.Ready(host)
		}
		c.awaitSpread(f, hosts...)

		ctx, cancel := context.WithCancel(c.ctx)
		var (
			watching sync.WaitGroup
			events   atomic.Int64
		)
		defer watching.Wait()
		defer cancel()
		for name, o := range f {
			watching.Go(func() {
				for update, err := range o.KV().Watch(ctx, "k") {
					if events.Add(int64(len(update.Events))); ctx.Err() == nil && (err != nil || update.Interrupted != nil) {
						t.Errorf("the watch of %s got %+v, %v", name, update, err)
					}
				}
			})
		}
		c.Start("d")
		c.done(c.members("a").Add(c.ctx, "d", membership.AsLearner()))
		c.awaitSpread(f, "a", "b", "c", "d")

		// The connections that are kept for the watches are not counted, so nothing moves any more.
		settled := f.servers()
		time.Sleep(15 * time.Second)
		c.put("a", "k", "v")
		c.Eventually("every watch to see the put", func() bool { return events.Load() == 12 })
		if !maps.Equal(f.servers(), settled) || !maps.Equal(c.observerLeases(), leases) {
			t.Error("an observer has moved again, or has gone down")
		}
		for name, o := range f {
			if o.Status().Server == c.Address("d") {
				wantError(t, c.Observer("twin-of-"+name, observerNamed(name)).Ready(c.ctx), membership.ErrNameTaken)
			}
		}
	})
}

func TestObserverThatCannotUseTheOtherServersStaysWhereItIs(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b")
		c.lead("a")
		c.Delay("b", 150*ms) // A renewal through b takes over a tenth of the TTL.
		a := c.Address("a")
		var refused atomic.Int64
		kinds := []func(*client.Config){
			dialling(func(address string) bool { return address == a || refused.Add(1) < 0 }),
			func(config *client.Config) {
				config.SeedsOnly = true
				dialling(func(address string) bool {
					if address != a {
						t.Errorf("an observer with SeedsOnly dialled %s", address)
					}
					return true
				})(config)
			},
			observerTTL(2 * time.Second),
		}
		f := c.observeMany(len(kinds), func(i int) []func(*client.Config) { return []func(*client.Config){c.clientSeeds("a"), kinds[i]} })
		for range 100 {
			if time.Sleep(250 * ms); !f.all(func(v client.Status) bool { return v.Server == a && v.WaitingFor == "" }) {
				t.Fatalf("the observers are on %v", f.servers())
			}
		}
		if n := refused.Load(); n != 1 {
			t.Errorf("the server that cannot be reached was dialled %d times", n)
		}
	})
}
