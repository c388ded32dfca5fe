package raftnodetest

import (
	"errors"
	"strings"
	"testing"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/lease/kv/kvsvc"
	"github.com/quorate/quorate/lease/leasesvc"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/internal/env"
)

// laterKV is the key-value service of a build that does not exist yet. It has a
// new kind of command, a put of the key "new".
type laterKV struct{ rsm.Service }

func (l laterKV) Inspect(command []byte) (rsm.Inspection, error) {
	inspection, err := l.Service.Inspect(command)
	if inspection.Protocol = wire.Protocol; strings.Contains(string(command), "new") {
		inspection.Protocol++
	}
	return inspection, err
}

func TestTheLibrarysOwnNewKindsWaitForEveryMember(t *testing.T) {
	Run(t, func(t *testing.T, c *Cluster) {
		later := func(r *env.Env) {
			r.Protocol, r.Services = wire.Protocol+1, map[rsm.ServiceID]rsm.Service{rsm.KV: laterKV{kvsvc.New(leasesvc.New())}}
		}
		restart := func(build func(*env.Env), hosts ...string) {
			for _, host := range hosts {
				c.Stop(host)
				c.hosts[host].pretend = build
				c.Start(host)
				c.Ready(host)
			}
		}
		put := func(key string) error {
			_, err := c.Node("a").KV().Put(t.Context(), key, nil)
			return err
		}
		wantIncompatible := func(err error, words string) {
			t.Helper()
			if !errors.Is(err, raftnode.ErrIncompatible) || !strings.Contains(err.Error(), words) {
				t.Fatalf("got %v, want a refusal that says %q", err, words)
			}
		}

		c.Found("a", "b", "c")
		restart(later, "a", "b", "c")
		restart(nil, "c") // No new command has been used, so c can be downgraded.
		err := put("new")
		if wantIncompatible(err, `"c" has protocol 2`); !errors.Is(err, raftnode.ErrNotApplied) {
			t.Fatalf("%v does not say that it was not applied", err)
		}
		if _, err := c.Node("c").KV().Get(t.Context(), "new"); !errors.Is(err, kv.ErrNotFound) {
			t.Fatalf("the old build met the new command: %v", err)
		}
		if err := put("old"); err != nil {
			t.Fatal(err)
		}

		restart(later, "c")
		if err := put("new"); err != nil {
			t.Fatal(err)
		}
		c.Ready("c")
		c.Stop("c")
		c.hosts["c"].pretend = nil
		_, err = c.TryStart("c")
		wantIncompatible(err, "the cluster is at protocol 3")
		stranger := c.Start("d")
		<-stranger.Done()
		wantIncompatible(stranger.Err(), "the cluster is at protocol 3")
	})
}
