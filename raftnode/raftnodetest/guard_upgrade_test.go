package raftnodetest

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/client"
	"github.com/quorate/quorate/raftnode/internal/env"
	"github.com/quorate/quorate/transport/auth"
)

func TestAuthorizeAndTakeoversHoldWhileAMemberHasProtocolOne(t *testing.T) {
	Run(t, func(t *testing.T, c *Cluster) {
		defer failIfUnsure(t)
		ctx, founders := patient(t), []string{"a", "b", "c"}
		c.host("b").pretend = func(r *env.Env) { r.Protocol = 1 }
		for _, name := range founders {
			c.Start(name, func(config *raftnode.Config) {
				config.Founders = founders
				config.Authorize = func(_ context.Context, r auth.Request) error {
					if strings.HasPrefix(r.Key, "private") {
						return errors.New("it is private")
					}
					return nil
				}
			})
		}
		c.Ready(founders...)
		sure(0, c.Node("a").Members().Transfer(ctx, "a"))
		app := c.Client("app", func(config *client.Config) { config.Seeds, config.SeedsOnly = []string{c.Address("c")}, true })
		closed, open := sure(app.Leases().Grant(ctx, time.Hour)).ID, sure(app.Leases().Grant(ctx, time.Hour)).ID
		put := func() uint64 {
			return sure(app.KV().Put(ctx, "public", nil, kv.WithLease(open), kv.WithIdempotencyKey("once")))
		}
		first := put()

		c.Delay("c", 100*time.Millisecond)
		sure(c.Node("a").KV().Put(ctx, "private", nil, kv.WithLease(closed)))
		if err := app.Leases().Revoke(ctx, closed); !errors.Is(err, auth.ErrDenied) {
			t.Errorf("a revoke through a follower that is behind: %v", err)
		}
		c.Delay("c", 0)

		named := func(config *client.Config) { config.Name, config.TTL = "o", 5*time.Second }
		one := c.Observer("one", named)
		old := sure(one.Session(ctx))
		sure(one.KV().Put(ctx, "registered", nil, kv.WithLease(old.ID())))
		c.Isolate("one")
		two := c.Observer("two", named)
		if next := sure(two.Session(ctx)); old.State() == lease.Live || next.ID() != old.ID() {
			t.Errorf("the successor has lease %v, while the session on lease %v is %s", next.ID(), old.ID(), old.State())
		}
		if inherited := sure(two.InheritedKeys(ctx)); len(inherited) != 1 || inherited[0].Key != "registered" {
			t.Errorf("the successor has inherited %+v", inherited)
		}

		held := kinds{}
		held.stateOf(c.hosts["a"].store)
		for _, field := range []string{"LeaseAttachment", "LeaseRecord.owned", "Outcome.owner", "ObserverRecord.marked_since"} {
			if held["quorate."+field] {
				t.Errorf("the state holds %s, which a member of protocol 1 would not write", field)
			}
		}

		c.Stop("b")
		c.hosts["b"].pretend = nil
		c.Start("b")
		c.Eventually("the protocol to be raised", func() bool {
			sure(app.KV().Put(ctx, "probe", nil))
			held.stateOf(c.hosts["a"].store)
			return held["quorate.Outcome.owner"]
		})
		if again := put(); again != first {
			t.Errorf("a put of revision %d, repeated after the raise, has revision %d", first, again)
		}
	})
}
