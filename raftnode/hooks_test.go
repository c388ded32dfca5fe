package raftnode_test

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/transport/auth"
)

// unruly is a program that calls misbehave in one of its parts.
type unruly struct {
	part      string
	misbehave func()
	log       transcript
}

func (u *unruly) in(part string) error {
	if part == u.part {
		u.misbehave()
	}
	return nil
}

func (u *unruly) Apply(tx raftnode.Tx, command []byte) ([]byte, error) {
	if string(command) == "quick" {
		tx.AfterCommit(func() {})
		return nil, nil
	}
	if id, err := lease.ParseID(string(command)); err == nil {
		return nil, tx.Attach(id, "job 7")
	}
	tx.AfterCommit(func() { _ = u.in("AfterCommit") })
	return nil, u.in("Apply")
}

func (u *unruly) LeaseEnded(raftnode.Tx, lease.ID, string) error { return u.in("LeaseEnded") }
func (u *unruly) Load(raftnode.View) error                       { return u.in("Load") }
func (u *unruly) Check(int, []byte) error                        { return u.in("Check") }
func (u *unruly) Query(raftnode.View, []byte) ([]byte, error)    { return nil, u.in("Query") }
func (u *unruly) Lead(context.Context, raftnode.Term) error      { return u.in("Lead") }
func (u *unruly) Describe(command []byte) string                 { _ = u.in("Describe"); return string(command) }

// provoke starts a lone node with the program, and calls the part that misbehaves. It returns the
// error of a client that waits for half a second.
func (u *unruly) provoke(c cluster, authorize bool) (*raftnode.Node, error) {
	node := c.Start("a", u.log.keep, func(config *raftnode.Config) {
		if config.Seeds, config.Machine = nil, u; authorize {
			config.Authorize = func(_ context.Context, r auth.Request) error {
				if r.Action != auth.Propose {
					return nil
				}
				return u.in("Authorize")
			}
		}
	})
	if u.part == "Load" || u.part == "Lead" {
		time.Sleep(3 * time.Second)
		return node, nil
	}
	c.Ready("a")
	app := c.Client("app")
	ctx := within(c.t, 500*ms)
	switch u.part {
	case "Query":
		return node, errorOf(app.Query(ctx, nil))
	case "LeaseEnded":
		id := c.grant("a", time.Minute).ID
		c.propose(node, id.String())
		return node, app.Leases().Revoke(ctx, id)
	}
	return node, errorOf(app.Propose(ctx, []byte("job 7")))
}

func TestBlockedPartOfAProgramIsNamedWhileItBlocks(t *testing.T) {
	for part, subject := range map[string]string{
		"Apply": "job 7", "AfterCommit": "job 7", "LeaseEnded": "job 7", "Describe": "proposed by a", "Load": "Load",
		"Query": "", "Check": "", "Authorize": "",
	} {
		t.Run(part, func(t *testing.T) {
			run(t, func(t *testing.T, c cluster) {
				release := make(chan struct{})
				u := &unruly{part: part, misbehave: func() { <-release }}
				node, _ := u.provoke(c, part == "Authorize")
				time.Sleep(3 * time.Second)
				status, ready := node.Status(), node.Ready(within(t, time.Second))
				log := u.log.String()
				close(release)
				time.Sleep(ms)

				wantWords(t, log, part, "has not returned", subject)
				wantWords(t, status.Warning, part, subject)
				if subject != "" {
					wantWords(t, status.WaitingFor, part, subject)
					wantWords(t, fmt.Sprint(ready), part, subject)
				} else {
					check(t, ready)
				}
				if all := fmt.Sprint(log, status, ready); strings.Contains(all, "disk") || strings.Count(log, "has not returned") != 1 {
					t.Fatalf("the node says:\n%s", all)
				}
				if c.Ready("a"); node.Status().Warning != "" {
					t.Fatalf("the warning outlives its cause: %s", node.Status().Warning)
				}
			})
		})
	}
}

func TestClientsAreNotToldWhatABlockedCommandIsUnderAuthorize(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		u := &unruly{part: "Apply", misbehave: func() { time.Sleep(5 * time.Second) }}
		_, _ = u.provoke(c, true)
		time.Sleep(3 * time.Second)
		status, err := c.Client("other").NodeStatus(c.ctx)
		check(t, err)
		if wantWords(t, status.WaitingFor, "Apply", "in entry"); strings.Contains(fmt.Sprint(status), "job 7") {
			t.Fatalf("a client is told: %+v", status)
		}
	})
}

func TestGoexitOnTheNodesGoroutinesStopsItAndIsNamed(t *testing.T) {
	for part, subject := range map[string]string{"Apply": "job 7", "AfterCommit": "job 7", "LeaseEnded": "job 7", "Describe": "entry", "Load": "", "Lead": ""} {
		t.Run(part, func(t *testing.T) {
			run(t, func(t *testing.T, c cluster) {
				u := &unruly{part: part, misbehave: runtime.Goexit}
				_, _ = u.provoke(c, false)
				first, _, _ := strings.Cut(c.awaitStop("a").Error(), "\n")
				wantWords(t, first, "the machine's "+part, "called runtime.Goexit", subject)
				wantWords(t, u.log.String(), "called runtime.Goexit")
			})
		})
	}
}

func TestGoexitOrAPanicInAPartThatAnswersOneCallerFailsOnlyThatCall(t *testing.T) {
	for _, part := range []string{"Query", "Check", "Authorize"} {
		for words, misbehave := range map[string]func(){"called runtime.Goexit": runtime.Goexit, "panicked: oops": func() { panic("oops") }} {
			t.Run(part+" "+words, func(t *testing.T) {
				run(t, func(t *testing.T, c cluster) {
					u := &unruly{part: part, misbehave: misbehave}
					_, err := u.provoke(c, true)
					wantWords(t, fmt.Sprint(err), part, words)
					c.put("a", "k", "v")
					time.Sleep(ms)
					wantWords(t, u.log.String(), part, words)
				})
			})
		}
	}
}

func TestSlowPartOfAProgramIsNamed(t *testing.T) {
	for _, part := range []string{"AfterCommit", "LeaseEnded", "Query", "Check", "Authorize"} {
		t.Run(part, func(t *testing.T) {
			run(t, func(t *testing.T, c cluster) {
				u := &unruly{part: part, misbehave: func() { time.Sleep(200 * ms) }}
				node, err := u.provoke(c, true)
				check(t, err)
				time.Sleep(ms)
				if wantWords(t, u.log.String(), "level=WARN", part); part != "AfterCommit" {
					return
				}
				// The slow hook's command shares its transaction with others.
				release := c.StallDisk("a")
				for _, command := range []string{"quick", "quick", "quick", "quick", "job 8", "quick"} {
					go func() { _, _ = node.Propose(c.ctx, []byte(command)) }()
					time.Sleep(ms)
				}
				release()
				time.Sleep(time.Second)
				wantWords(t, node.Status().LastSlowApply, "AfterCommit", "job 8")
			})
		})
	}
}
