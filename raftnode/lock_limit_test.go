package raftnode_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/quorate/quorate/lease/lock"
	"github.com/quorate/quorate/raftnode"
)

func TestLockPastAClientsLimitOfWatchesFailsAndLeavesNothingTaken(t *testing.T) {
	for _, kind := range variants("observer", "client") {
		limit := map[string]int{"client": 1000, "observer": 999}[kind]
		t.Run(kind, func(t *testing.T) {
			run(t, func(t *testing.T, c cluster) {
				c.Found("a")
				connect := c.Client
				if kind == "observer" {
					connect = c.Observer
				}
				p := connect(kind)
				s := c.session(p, time.Hour)
				time.Sleep(time.Second) // An observer opens its own watch.
				holds := make([]*lock.Hold, limit)
				for i := range holds {
					var err error
					holds[i], err = lock.NewMutex(p.KV(), fmt.Sprint(i)).Lock(c.ctx, s)
					check(t, err)
				}

				extra := lock.NewMutex(p.KV(), "extra")
				for call, err := range map[string]error{
					"Lock":     errorOf(extra.Lock(c.ctx, s)),
					"TryLock":  errorOf(extra.TryLock(c.ctx, s)),
					"Campaign": errorOf(lock.NewElection(p.KV(), "extra").Campaign(c.ctx, s, nil)),
					"a waiter": errorOf(lock.NewMutex(p.KV(), "0").Lock(c.ctx, s)),
				} {
					if wantError(t, err, raftnode.ErrLimit); !strings.Contains(err.Error(), fmt.Sprint(limit, " watches")) {
						t.Errorf("%s does not name the limit: %v", call, err)
					}
				}
				entries, err := p.KV().List(c.ctx, "quorate/")
				if check(t, err); len(entries) != limit {
					t.Fatalf("%d locks are held, and there are %d keys", limit, len(entries))
				}

				check(t, holds[0].Unlock(c.ctx))
				holds[0], err = extra.Lock(c.ctx, s)
				check(t, err)
				c.Disconnect(kind)
				time.Sleep(5 * time.Second)
				for _, hold := range holds {
					check(t, hold.Context().Err())
				}
			})
		})
	}
}
