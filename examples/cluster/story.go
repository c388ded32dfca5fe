package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode"
)

type story struct {
	cluster *cluster
	writer  *writer
	leases  int
	out     io.Writer
}

// tell runs the chapters in order, and records the writer's counts and slowest write for
// each.
func (s *story) tell(ctx context.Context) error {
	chapters := []struct {
		title string
		run   func(context.Context) error
	}{
		{"Found three nodes", s.found},
		{"Grow to five", s.grow},
		{"Replace a node", s.replace},
		{"Repeat that request", s.repeat},
		{"Lose the leader", s.loseLeader},
		{fmt.Sprintf("Expire %d leases", s.leases), s.expireLeases},
	}

	summary := tabwriter.NewWriter(s.out, 0, 0, 3, ' ', 0) // It prints nothing until Flush.
	fmt.Fprintln(summary, "step\ttook\twrites\tretried\tslowest write")
	for _, chapter := range chapters {
		fmt.Fprintln(s.out, chapter.title)
		start := time.Now()
		if err := chapter.run(ctx); err != nil {
			return fmt.Errorf("%s: %w", strings.ToLower(chapter.title), err)
		}
		took := time.Since(start)
		lap, err := s.writer.lap(ctx)
		if err != nil {
			return err
		}
		fmt.Fprintf(summary, "%s\t%v\t%d\t%d\t%v\n", chapter.title, round(took), lap.writes, lap.retries, round(lap.slowest))
	}

	fmt.Fprintln(s.out, "Check every acknowledged write")
	acknowledged, err := s.writer.finish(ctx)
	if err != nil {
		return err
	}
	for _, node := range s.cluster.serving() {
		if err := checkWrites(ctx, node, acknowledged); err != nil {
			return fmt.Errorf("on %s: %w", node.Status().Name, err)
		}
		s.say("%s has all %d", node.Status().Name, acknowledged)
	}
	fmt.Fprintln(s.out)
	return summary.Flush()
}

// found needs no bootstrap step: the founders have the same configuration, find
// each other, and agree that there is no cluster yet.
func (s *story) found(ctx context.Context) error {
	if err := s.cluster.found(ctx, "app-0", "app-1", "app-2"); err != nil {
		return err
	}
	return s.expectVoters(ctx, "app-0", "app-1", "app-2")
}

// grow states the goal and leaves the steps to the cluster, which lets each
// newcomer catch up and then gives both their votes at once. The request needs
// no address, so it can come before the machines exist.
func (s *story) grow(ctx context.Context) error {
	five := []string{"app-0", "app-1", "app-2", "app-3", "app-4"}
	op, err := s.cluster.node("app-0").Members().Set(ctx, five, nil)
	if err != nil {
		return err
	}
	status, err := op.Status(ctx)
	if err != nil {
		return err
	}
	s.say("waiting for: %s", status.WaitingFor)

	if err := s.cluster.join(ctx, "app-3", "app-4"); err != nil {
		return err
	}
	if err := op.Wait(ctx); err != nil {
		return err
	}
	return s.expectVoters(ctx, five...)
}

// ticket is the key of the replacement. Any text that names the intent will do.
const ticket = "ticket-4711"

// replace swaps app-1 for app-5. Names are case-insensitive, and the request works the same
// if app-1 is the leader.
func (s *story) replace(ctx context.Context) error {
	s.say(`replace "APP-1" with "app-5", under the key %q`, ticket)
	op, err := s.cluster.node("app-0").Members().Replace(ctx, "APP-1", "app-5", membership.WithKey(ticket))
	if err != nil {
		return err
	}
	if err := s.cluster.join(ctx, "app-5"); err != nil {
		return err
	}
	if err := op.Wait(ctx); err != nil {
		return err
	}

	// The old node learns that it was removed and why. It stops, because StopWhenRemoved is
	// set.
	old := s.cluster.node("app-1")
	select {
	case <-old.Done():
	case <-ctx.Done():
		return fmt.Errorf("waiting for app-1 to stop: %w", context.Cause(ctx))
	}
	if !errors.Is(old.Err(), raftnode.ErrRemoved) {
		return fmt.Errorf("app-1 stopped for the wrong reason: %w", old.Err())
	}
	s.say("app-1 has stopped: %v", old.Err())
	return s.expectVoters(ctx, "app-0", "app-2", "app-3", "app-4", "app-5")
}

// repeat acts as a script that never got its answer, and sends the same request through
// another node. It gets the same operation back, and nothing changes.
func (s *story) repeat(ctx context.Context) error {
	members := s.cluster.node("app-3").Members()
	before, err := members.List(ctx)
	if err != nil {
		return err
	}
	op, err := members.Replace(ctx, "APP-1", "app-5", membership.WithKey(ticket))
	if err != nil {
		return err
	}
	if err := op.Wait(ctx); err != nil {
		return err
	}
	after, err := members.List(ctx)
	if err != nil {
		return err
	}
	if after.Version != before.Version {
		return fmt.Errorf("the roster went from version %d to %d", before.Version, after.Version)
	}
	s.say("%s is done already; the roster is still at version %d", op.Key, after.Version)
	return nil
}

// loseLeader stops the leader with no warning. Shutdown would transfer leadership first.
func (s *story) loseLeader(ctx context.Context) error {
	roster, err := s.cluster.node("app-0").Members().List(ctx)
	if err != nil {
		return err
	}
	leader := s.cluster.node(roster.Leader)
	if leader == nil {
		return fmt.Errorf("no node is the leader, %q", roster.Leader)
	}
	start := time.Now()
	if err := leader.Close(); err != nil {
		return err
	}

	// A write needs no retry loop: it waits for the next leader, and is applied once.
	survivor := s.cluster.serving()[0]
	if _, err := survivor.KV().Put(ctx, "greeting", []byte("still here")); err != nil {
		return err
	}
	s.say("%s is gone; %v later, %s leads and has committed a write", roster.Leader, round(time.Since(start)), survivor.Status().Leader)
	return nil
}

func (s *story) expectVoters(ctx context.Context, want ...string) error {
	roster, err := s.cluster.node("app-0").Members().List(ctx)
	if err != nil {
		return err
	}
	var voters []string
	for _, member := range roster.Members {
		if member.Role == membership.Voter {
			voters = append(voters, member.Name)
		}
	}
	if !slices.Equal(voters, want) || len(roster.Members) != len(want) {
		return fmt.Errorf("%v vote, of %d members; want just %v", voters, len(roster.Members), want)
	}
	s.say("the voters are %s; %s leads", strings.Join(voters, ", "), roster.Leader)
	return nil
}

func (s *story) say(format string, args ...any) {
	fmt.Fprintf(s.out, "    "+format+"\n", args...)
}

func round(d time.Duration) time.Duration { return d.Round(time.Millisecond) }
