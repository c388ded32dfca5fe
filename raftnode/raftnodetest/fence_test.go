package raftnodetest

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/lease/lock"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/client"
	"github.com/quorate/quorate/raftnode/internal/env"
	"github.com/quorate/quorate/transport/auth"
)

type proposer interface {
	Propose(context.Context, []byte, ...raftnode.ProposeOption) ([]byte, error)
}

// wantRefusal requires that a write was not applied, for the given reason.
func wantRefusal(t *testing.T, err, reason error) {
	t.Helper()
	if !errors.Is(err, reason) || !errors.Is(err, raftnode.ErrNotApplied) || errors.Is(err, raftnode.ErrOutcomeUnknown) {
		t.Fatalf("got %v, want a write that is not applied because of: %v", err, reason)
	}
}

// wantShelved requires that a node's shelf has exactly the given items, in order.
func wantShelved(t *testing.T, node *raftnode.Node, want string) {
	t.Helper()
	var items []string
	sure(0, node.Read(patient(t), func(v raftnode.View) error {
		for item := range v.Scan("") {
			items = append(items, item)
		}
		return nil
	}))
	if got := strings.Join(items, " "); got != want {
		t.Fatalf("the shelf has %q, want %q", got, want)
	}
}

func refusePrivateKeys(config *raftnode.Config) {
	config.Authorize = func(_ context.Context, r auth.Request) error {
		if strings.HasPrefix(r.Key, "private") {
			return errors.New("it is private")
		}
		return nil
	}
}

func TestADeposedCoordinatorsCommandIsFenced(t *testing.T) {
	for _, from := range []string{"a node", "a client", "a client under Authorize"} {
		t.Run(from, func(t *testing.T) {
			Run(t, func(t *testing.T, c *Cluster) {
				defer failIfUnsure(t)
				c.UseMachine(newShelf)
				node, ctx := c.Start("a", func(config *raftnode.Config) {
					if config.Seeds = nil; strings.HasSuffix(from, "Authorize") {
						refusePrivateKeys(config)
					}
				}), patient(t)
				var p proposer = node
				if from != "a node" {
					p = c.Client("app")
				}
				propose := func(item string, fence kv.Fence) (string, error) {
					result, err := p.Propose(ctx, []byte(item), raftnode.WithFence(fence), client.WithIdempotencyKey(item))
					return string(result), err
				}
				election := lock.NewElection(node.KV(), "coordinator")
				session := sure(node.Leases().NewSession(ctx, time.Hour))
				old := sure(election.Campaign(ctx, session, nil)).Fence()
				sure(propose("atlas", old))
				sure(0, session.Close(ctx))
				next := sure(election.Campaign(ctx, sure(node.Leases().NewSession(ctx, time.Hour)), nil)).Fence()

				for range 2 {
					_, err := propose("bible", old)
					wantRefusal(t, err, kv.ErrFenced)
				}
				_, err := p.Propose(ctx, []byte("bible"), client.WithFence(kv.Fence{Key: next.Key, Token: old.Token}))
				wantRefusal(t, err, kv.ErrFenced)
				for _, malformed := range []kv.Fence{{}, {Key: "absent"}, {Token: next.Token}, {Key: strings.Repeat("k", kv.MaxKeyBytes+1), Token: 1}} {
					_, err := propose("bible", malformed)
					wantRefusal(t, err, raftnode.ErrInvalid)
				}
				wantShelved(t, node, "atlas")

				// The shelf rejects an item that it has, so a second Apply would fail these.
				for _, repeat := range []struct {
					item  string
					fence kv.Fence
				}{{"atlas", old}, {"atlas", next}, {"bible", next}, {"bible", old}} {
					if result := sure(propose(repeat.item, repeat.fence)); result != "shelved "+repeat.item {
						t.Errorf("a repeat of %v gives %q", repeat, result)
					}
				}

				// A command that was reported as not applied stays so, even if its token comes true.
				early := kv.Fence{Key: "k", Token: sure(node.KV().Put(ctx, "k", nil)) + 2}
				_, err = propose("codex", early)
				wantRefusal(t, err, kv.ErrFenced)
				if revision := sure(node.KV().Put(ctx, "k", nil)); revision != early.Token {
					t.Fatalf("the key has revision %d, and the test needs %d", revision, early.Token)
				}
				_, err = propose("codex", early)
				wantRefusal(t, err, kv.ErrFenced)

				c.Restart("a")
				wantShelved(t, c.Node("a"), "atlas bible")
			})
		})
	}
}

func TestAFenceRevealsNothingOfAKeyThatTheCallerMayNotRead(t *testing.T) {
	Run(t, func(t *testing.T, c *Cluster) {
		defer failIfUnsure(t)
		c.UseMachine(newShelf)
		node, ctx := c.Start("a", refusePrivateKeys, func(config *raftnode.Config) { config.Seeds = nil }), patient(t)
		revision, app := sure(node.KV().Put(ctx, "private", nil)), c.Client("app")
		for _, token := range []uint64{revision, revision + 1} {
			_, err := app.Propose(ctx, []byte("atlas"), client.WithFence(kv.Fence{Key: "private", Token: token}))
			wantRefusal(t, err, auth.ErrDenied)
		}
		wantShelved(t, node, "")
	})
}

func TestAFencedCommandIsRefusedWhileAMemberHasProtocolOne(t *testing.T) {
	Run(t, func(t *testing.T, c *Cluster) {
		defer failIfUnsure(t)
		c.UseMachine(newShelf)
		c.host("b").pretend = func(r *env.Env) { r.Protocol = 1 }
		c.Found("a", "b")
		node, ctx := c.Node("a"), patient(t)
		app := c.Client("app", func(config *client.Config) { config.Seeds, config.SeedsOnly = []string{c.Address("a")}, true })
		fenced := raftnode.WithFence(kv.Fence{Key: "k", Token: sure(node.KV().Put(ctx, "k", nil))})
		for _, p := range []proposer{node, app} {
			_, err := p.Propose(ctx, []byte("atlas"), fenced)
			wantRefusal(t, err, raftnode.ErrIncompatible)
		}
		wantShelved(t, node, "")

		c.hosts["b"].pretend = nil
		c.Restart("b")
		c.Ready("b")
		sure(app.Propose(ctx, []byte("atlas"), fenced))
		wantShelved(t, c.Node("b"), "atlas")
	})
}
