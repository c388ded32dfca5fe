package raftnode_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/client"
	"github.com/quorate/quorate/transport/auth"
)

// rollOut restarts hosts one at a time, as the build vN, which has version N of the machine.
func (c cluster) rollOut(n int, hosts ...string) {
	c.t.Helper()
	c.UseMachine(tallyAt("tally", n), hosts...)
	for _, host := range hosts {
		c.Stop(host)
		c.Start(host, func(config *raftnode.Config) { config.Build = fmt.Sprintf("v%d\n", n) })
		c.Ready(host)
	}
}

func versionsIn(r membership.Roster) string {
	text := fmt.Sprint(r.Machine, " ", r.MachineVersion, ":")
	for _, m := range r.Members {
		text += fmt.Sprintf(" %s=%s/%d", m.Name, m.Build, m.MachineVersion)
	}
	return text
}

func TestAClientFollowsAnUpgradeAndRaisesTheVersion(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.UseMachine(tallyAt("tally", 1))
		for _, host := range []string{"a", "b", "c"} {
			c.Start(host, founders("a", "b", "c"), func(config *raftnode.Config) { config.Build = "v1" })
		}
		tags := map[string]string{"rack": "7"}
		web := c.Observer("web", func(config *client.Config) { config.Build, config.Tags = "w9", tags })
		check(t, web.Ready(c.ctx))
		shows := func(want string) membership.Roster {
			t.Helper()
			roster, err := web.Members().List(c.ctx)
			if check(t, err); versionsIn(roster) != want || roster.Protocol != wire.Protocol {
				t.Fatalf("the roster has %q at protocol %d, not %q", versionsIn(roster), roster.Protocol, want)
			}
			return roster
		}
		heldBackBy := func(name string) {
			t.Helper()
			err := web.RaiseVersion(c.ctx, 2)
			wantError(t, err, client.ErrIncompatible, client.ErrNotApplied)
			wantWords(t, err.Error(), `"`+name+`" has the machine "tally" at version 1`)
		}
		if m := shows("tally 1: a=v1/1 b=v1/1 c=v1/1 web=w9/0").Members; m[0].Tags != nil || m[0].Library == "" || !maps.Equal(m[3].Tags, tags) {
			t.Fatalf("the members are %+v", m)
		}

		c.rollOut(2, "a", "b")
		c.Stop("c")
		shows("tally 1: a=v2/2 b=v2/2 c=v1/1 web=w9/0")
		heldBackBy("c")
		c.rollOut(2, "c")
		c.rollOut(1, "b")
		shows("tally 1: a=v2/2 b=v1/1 c=v2/2 web=w9/0")
		heldBackBy("b")

		c.rollOut(2, "b")
		for _, version := range []int{2, 2, 1} {
			check(t, web.RaiseVersion(c.ctx, version))
			shows("tally 2: a=v2/2 b=v2/2 c=v2/2 web=w9/0")
		}
		wantError(t, web.RaiseVersion(c.ctx, 3), client.ErrIncompatible, client.ErrNotApplied)
		wantError(t, web.RaiseVersion(c.ctx, 0), client.ErrInvalid, client.ErrNotApplied)
		for event, err := range web.Members().Watch(c.ctx, membership.ServersOnly()) {
			check(t, err)
			wantWords(t, versionsIn(event.Roster), "tally 2: a=v2/2")
			break
		}
	})
}

func TestAClientGivesAClusterItsFirstMachine(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a")
		app := c.Client("app")
		wantError(t, app.RaiseVersion(c.ctx, 1), client.ErrInvalid, client.ErrNotApplied)
		c.rollOut(1, "a")
		check(t, app.RaiseVersion(c.ctx, 1))
		wantWords(t, versionsIn(c.roster()), "tally 1:")
	})
}

func TestARaiseNeedsAnOperatorThatMayChangeMembership(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.UseMachine(tallyAt("tally", 1))
		ca := c.foundSecure(func(config *raftnode.Config) {
			config.Authorize = func(_ context.Context, r auth.Request) error {
				if r.Action == auth.ChangeMembers && r.Caller.Name == "intern" {
					return errors.New("ask a colleague")
				}
				return nil
			}
		})
		raise := func(name, role string) error {
			return c.Client(name, clientTLS(credsOf(t, ca.Issue(name, role), ca))).RaiseVersion(c.ctx, 1)
		}
		for words, err := range map[string]error{"role operator": raise("web", "client"), "ask a colleague": raise("intern", "operator")} {
			wantError(t, err, auth.ErrDenied, client.ErrNotApplied)
			wantWords(t, err.Error(), words)
		}
		check(t, raise("alice", "operator"))
	})
}

func TestABuildTakesNoRoomFromTheTags(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		full := map[string]string{"k": strings.Repeat("v", 4<<10-1)}
		c.Start("a", func(config *raftnode.Config) { config.Seeds, config.Tags = nil, full })
		check(t, c.Observer("web", func(config *client.Config) { config.Tags = full }).Ready(c.ctx))
		for _, name := range []string{"a", "web"} {
			if m := c.member(name); !maps.Equal(m.Tags, full) || m.Build != "" {
				t.Errorf("%s has %d tags and the build %q", name, len(m.Tags), m.Build)
			}
		}
	})
}

func TestABadBuildOrAReservedTagIsAFaultOfTheConfig(t *testing.T) {
	tags := map[string]string{"quorate/build": "mine"}
	for _, build := range []string{"two\nlines", "\xff", strings.Repeat("v", 129)} {
		for _, err := range []error{
			errorOf(raftnode.Start(t.Context(), raftnode.Config{Dir: t.TempDir(), Build: build, Tags: tags})),
			errorOf(client.Connect(t.Context(), client.Config{Seeds: []string{"127.0.0.1:1"}, Name: "web", Build: build, Tags: tags})),
		} {
			wantError(t, err, raftnode.ErrInvalid)
			wantWords(t, err.Error(), "is not one line", `"quorate/build" is reserved`)
		}
	}
}
