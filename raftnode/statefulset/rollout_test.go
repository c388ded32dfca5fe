package statefulset

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/quorate/quorate/internal/pki/pkitest"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/client"
	"github.com/quorate/quorate/transport/auth"
)

func TestRolloutsToTLSAndAScaleKeepAnObserverUpWhateverThePolicyAndAuthorizeSay(t *testing.T) {
	run(t, 3, func(t *testing.T, w *world) {
		ca := pkitest.NewCA(t, "ours")
		credentials := func(role string) *auth.Credentials {
			c, err := auth.FromConfig(ca.Issue(role, role).Config(ca))
			if err != nil {
				t.Fatal(err)
			}
			return c
		}
		peer := credentials("peer")
		rollOut := func(mixed bool) {
			w.template = func(c *raftnode.Config) {
				c.TLS, c.MixedTLS, c.Insecure = peer, mixed, mixed
				c.Authorize = func(_ context.Context, r auth.Request) error {
					if r.Key != "" && r.Action != auth.Observe {
						return errors.New("no caller may use a key")
					}
					return nil
				}
			}
			for _, name := range slices.Backward(three) {
				w.awaitStop(w.terminate(name))
				w.found(name)
			}
		}
		w.found(three...)
		w.setPolicy(membership.Policy{Voters: 3, LeaderMembers: "q-2", LastResort: "q-0"})
		rollOut(true)

		observer := w.Observer("web", func(c *client.Config) { c.TLS, c.Insecure = credentials("client"), false })
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		if err := observer.Ready(ctx); err != nil {
			t.Fatal(err)
		}
		web := func() membership.Member {
			roster, err := w.Node(w.Leader()).Members().List(t.Context())
			if err != nil {
				t.Fatal(err)
			}
			return roster.Members[len(roster.Members)-1]
		}
		before := web()
		rollOut(false)
		w.Eventually("the preferred pod leads", func() bool { return w.Leader() == "q-2" })

		w.scale(1)
		second, third := w.terminate("q-1"), w.terminate("q-2")
		w.awaitStop(second)
		w.awaitStop(third)
		w.awaitMembers("voters q-0")
		time.Sleep(time.Minute)
		if after := web(); before.Lease == 0 || after.Lease != before.Lease {
			t.Errorf("the observer was %+v, and is %+v", before, after)
		}
	})
}
