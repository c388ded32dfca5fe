package raftnodetest

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/internal/env"
)

func TestUpdatePolicyKeepsAChangeMadeSinceItsRead(t *testing.T) {
	Run(t, func(t *testing.T, c *Cluster) {
		c.Found("a", "b", "c")
		for name, members := range map[string]*membership.Manager{"node": c.Node("b").Members(), "client": c.Client("app").Members()} {
			rival := c.Node("c").Members()
			if err := rival.SetPolicy(t.Context(), membership.Policy{}); err != nil {
				t.Fatal(err)
			}
			calls := 0
			got, err := members.UpdatePolicy(t.Context(), func(p *membership.Policy) {
				if calls++; calls == 1 {
					if err := rival.SetPolicy(t.Context(), membership.Policy{DeadAfter: time.Hour}); err != nil {
						t.Fatal(err)
					}
				}
				p.Voters = 3
			})
			want := membership.Policy{Voters: 3, DeadAfter: time.Hour}
			if stored, _ := rival.Policy(t.Context()); err != nil || got != want || stored != want || calls != 2 {
				t.Errorf("%s: returned %+v, %v and stored %+v after %d calls, want %+v after 2", name, got, err, stored, calls, want)
			}
			// The rules are checked together, though only one is changed.
			_, err = members.UpdatePolicy(t.Context(), func(p *membership.Policy) { p.RemoveAfter = time.Minute })
			if !errors.Is(err, raftnode.ErrInvalid) || !errors.Is(err, raftnode.ErrNotApplied) {
				t.Errorf("%s: a RemoveAfter below DeadAfter gave %v", name, err)
			}
		}
	})
}

func TestUpdatePolicyIsKeptOutOfTheLogWhileAMemberHasProtocolOne(t *testing.T) {
	Run(t, func(t *testing.T, c *Cluster) {
		c.host("c").pretend = func(r *env.Env) { r.Protocol = 1 }
		c.Found("a", "b", "c")
		update := func(open bool) error {
			_, err := c.Node("a").Members().UpdatePolicy(t.Context(), func(p *membership.Policy) { p.Open = open })
			return err
		}
		if err := update(false); err != nil {
			t.Fatalf("an update that changes nothing gave %v", err)
		}
		err := update(true)
		if !errors.Is(err, raftnode.ErrIncompatible) || !errors.Is(err, raftnode.ErrNotApplied) || !strings.Contains(err.Error(), `"c" has protocol 1`) {
			t.Fatalf("got %v, want a refusal that names c", err)
		}

		c.Stop("c")
		c.host("c").pretend = nil
		c.Start("c")
		c.Ready("c")
		if err := update(true); err != nil {
			t.Fatal(err)
		}
	})
}
