package raftnode_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode"
)

// biased is a machine whose "flip" commands have a different effect depending on the host.
type biased struct {
	side string
	flip func(tx raftnode.Tx, side string) ([]byte, error)
}

func (m biased) Apply(tx raftnode.Tx, command []byte) ([]byte, error) {
	if strings.HasPrefix(string(command), "flip") {
		return m.flip(tx, m.side)
	}
	tx.Set("last", command)
	return nil, nil
}

func (biased) Describe(command []byte) string { return string(command) }

func writeSide(tx raftnode.Tx, side string) ([]byte, error) {
	tx.Set("coin", []byte(side))
	return nil, nil
}

// useBiased gives each host the side that is listed for it, or else "heads".
func (c cluster) useBiased(flip func(raftnode.Tx, string) ([]byte, error), sides map[string]string) {
	c.UseMachine(func(host string) raftnode.Machine {
		if side, ok := sides[host]; ok {
			return biased{side, flip}
		}
		return biased{"heads", flip}
	})
}

// flipAmongOthers proposes the command "flip 7" in the middle of many that replicas agree on.
func (c cluster) flipAmongOthers(host string) {
	for i := range 15 {
		command := fmt.Sprint("plain ", i)
		if i == 7 {
			command = "flip 7"
		}
		// The node may stop or be suspended at any point after the flip.
		if _, err := c.Node(host).Propose(within(c.t, time.Second), []byte(command)); i < 7 {
			check(c.t, err)
		}
	}
}

func (c cluster) coin(host string, options ...raftnode.ReadOption) (side string, err error) {
	err = c.Node(host).Read(within(c.t, 5*time.Second), func(v raftnode.View) error {
		value, _ := v.Get("coin")
		side = string(value)
		return nil
	}, options...)
	return side, err
}

func TestReplicaThatDiffersFromTheMajorityStopsAndNamesTheCommand(t *testing.T) {
	//nolint:unparam // They share one type.
	flips := map[string]func(raftnode.Tx, string) ([]byte, error){
		"value":  writeSide,
		"key":    func(tx raftnode.Tx, side string) ([]byte, error) { tx.Set(side, nil); return nil, nil },
		"result": func(_ raftnode.Tx, side string) ([]byte, error) { return []byte(side), nil },
		"code":   func(_ raftnode.Tx, side string) ([]byte, error) { return nil, raftnode.Reject(side, "no") },
	}
	for what, flip := range flips {
		for _, leader := range variants("c", "a") {
			t.Run(what+" with leader "+leader, func(t *testing.T) {
				run(t, func(t *testing.T, c cluster) {
					c.useBiased(flip, map[string]string{"c": "tails"})
					c.Found("a", "b", "c")
					c.lead(leader)
					began := time.Now()
					c.flipAmongOthers("b")
					err := c.awaitStop("c")
					wantError(t, err, raftnode.ErrDiverged)
					wantWords(t, err.Error(), "diverged from the majority", `machine flip 7 (6 bytes), proposed by "b"`)
					if took := time.Since(began); took > 500*time.Millisecond {
						t.Errorf("c stopped after %v", took)
					}
					c.put("a", "k", "v")
					c.wantValue("b", "k", "v")

					// Its data is kept, and is not served again.
					if kept, err := c.Inspect("c"); err != nil || kept.MachineKeys == 0 {
						t.Fatalf("c holds %+v, %v", kept, err)
					}
					c.useBiased(flip, nil)
					_, err = c.TryStart("c")
					wantError(t, err, raftnode.ErrDiverged)
					wantWords(t, err.Error(), "flip 7", "move the directory away")
					c.Wipe("c")
					c.Start("c")
					c.Ready("c")
				})
			})
		}
	}
}

func TestTwoOfFiveThatAgreeWithEachOtherAreOutvoted(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.useBiased(writeSide, map[string]string{"a": "tails", "e": "tails"})
		c.Found("a", "b", "c", "d", "e")
		c.lead("a")
		c.flipAmongOthers("b")
		for _, host := range []string{"a", "e"} {
			wantWords(t, c.awaitStop(host).Error(), "diverged from the majority", "flip 7")
		}
		if side, err := c.coin("d"); side != "heads" {
			t.Fatalf("d reads %q, %v", side, err)
		}
	})
}

func TestLearnersDoNotOutvoteAVoter(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.useBiased(writeSide, map[string]string{"a": "tails"})
		c.Found("a")
		for _, host := range []string{"l", "m"} {
			c.Start(host)
			c.done(c.members("a").Add(c.ctx, host, membership.AsLearner()))
		}
		c.flipAmongOthers("a")
		wantError(t, c.awaitStop("l"), raftnode.ErrDiverged)
		wantError(t, c.awaitStop("m"), raftnode.ErrDiverged)
		c.put("a", "k", "v")
	})
}

func TestReplicaThatDivergesWhileCatchingUpIsNoticedThoughTheOthersHaveRestarted(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.useBiased(writeSide, map[string]string{"c": "tails"})
		c.Found("a", "b", "c")
		c.Stop("c")
		c.flipAmongOthers("a")
		for _, host := range []string{"a", "b"} {
			c.Stop(host)
			c.Start(host)
			c.Ready(host)
		}
		c.Start("c")
		wantWords(t, c.awaitStop("c").Error(), "diverged from the majority", "at some command from position")
		c.put("a", "k", "v")
	})
}

func TestWithNoMajorityEveryReplicaSaysSoAndOneCanBeRecovered(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		sides := map[string]string{"a": "heads", "b": "tails", "c": "edge"}
		c.useBiased(writeSide, sides)
		c.Found("a", "b", "c")
		var log transcript
		c.Stop("c")
		c.Start("c", log.keep)
		c.Ready("c")
		app := c.Client("app")
		c.flipAmongOthers("a")
		for _, host := range slices.Sorted(maps.Keys(sides)) {
			c.awaitWaiting(host, "no majority", "at position", "quorate recover")
			// A command's description may name a key, so it must stay out of the status, which any
			// client can read.
			if waiting := c.Node(host).Status().WaitingFor; strings.Contains(waiting, "flip 7") {
				t.Errorf("the status of %s describes the command: %s", host, waiting)
			}
			wantError(t, errorOf(c.coin(host)), raftnode.ErrDiverged)
			wantError(t, errorOf(c.coin(host, raftnode.Stale())), raftnode.ErrDiverged)
			wantError(t, errorOf(c.Node(host).KV().Put(c.ctx, "k", nil)), raftnode.ErrDiverged, raftnode.ErrNotApplied)
		}
		wantWords(t, log.String(), "flip 7")
		wantWords(t, fmt.Sprint(errorOf(app.KV().Get(within(t, 5*time.Second), "k"))), "no majority")
		wantWords(t, fmt.Sprint(c.CompareStates()), `"flip 7"`)

		for _, host := range c.Running() {
			c.Stop(host)
		}
		c.recover("b")
		c.Wipe("a")
		c.join("a")
		if side, err := c.coin("a"); side != "tails" {
			t.Fatalf("a reads %q, %v", side, err)
		}
		c.Stop("a") // Its machine would still give its own side.
	})
}

func TestDivergedReplicasFollowTheRecoveredOneFromTheirOldDirectories(t *testing.T) {
	// The others start before the new epoch begins, just after, or long after.
	for _, delay := range []time.Duration{0, 3 * time.Second, pastEveryTimeout} {
		t.Run(delay.String(), func(t *testing.T) {
			run(t, func(t *testing.T, c cluster) {
				c.useBiased(writeSide, map[string]string{"b": "tails", "c": "edge"})
				c.Found("a", "b", "c")
				c.flipAmongOthers("a")
				for _, host := range c.Running() {
					c.awaitWaiting(host, "no majority")
				}
				wantWords(t, fmt.Sprint(c.CompareStates()), `"flip 7"`)
				for _, host := range c.Running() {
					c.Stop(host)
				}
				c.useBiased(writeSide, nil)
				check(t, errorOf(c.Recover("a")))
				c.Start("a")
				time.Sleep(delay)
				c.Start("b")
				c.Start("c")
				c.done(c.members("a").Set(c.ctx, []string{"a", "b", "c"}, nil))
				for _, host := range []string{"b", "c"} {
					if side, err := c.coin(host); side != "heads" {
						t.Fatalf("%s reads %q, %v", host, side, err)
					}
				}
			})
		})
	}
}

func TestVoterThatWasDownDecidesBetweenTwoThatDiffer(t *testing.T) {
	for _, leader := range []string{"a", "c"} {
		t.Run("with leader "+leader, func(t *testing.T) {
			run(t, func(t *testing.T, c cluster) {
				c.useBiased(writeSide, map[string]string{"c": "tails"})
				c.Found("a", "b", "c")
				c.lead(leader)
				c.Stop("b")
				c.flipAmongOthers("a")
				c.awaitWaiting("a", "no majority")
				c.awaitWaiting("c", "no majority")

				c.Start("b")
				wantWords(t, c.awaitStop("c").Error(), "diverged from the majority", "flip 7")
				c.Ready("a", "b")
				c.put("a", "k", "v")
				if side, err := c.coin("a"); side != "heads" {
					t.Fatalf("a reads %q, %v", side, err)
				}
			})
		})
	}
}

func TestWordingAndTheOrderOfWritesAreNoDivergence(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.useBiased(func(tx raftnode.Tx, side string) ([]byte, error) {
			if _, again := tx.Get("coin"); again {
				return nil, fmt.Errorf("%s says: %w", side, raftnode.Reject("used", "the coin shows %s", side))
			}
			tx.Set("coin", []byte(side))
			for key := range map[string]bool{"coin": true, "x": true, "y": true, "z": true} {
				tx.Set(key, []byte("same"))
			}
			return nil, nil
		}, map[string]string{"b": "tails", "c": "edge"})
		c.Found("a", "b", "c")
		c.flipAmongOthers("a")
		if _, err := c.Node("a").Propose(c.ctx, []byte("flip again")); !errors.Is(err, raftnode.Reject("used", "")) {
			t.Fatal(err)
		}
		time.Sleep(3 * time.Second)
		c.Ready("a", "b", "c")
	})
}
