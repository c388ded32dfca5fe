package main

import (
	"errors"
	"testing"
	"time"

	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/raftnodetest"
)

// table runs the state machine without a cluster.
type table struct {
	*raftnodetest.State
	t *testing.T
}

func (s table) want(want error, c command) {
	s.t.Helper()
	if _, err := s.Apply(encode(c)); !errors.Is(err, want) {
		s.t.Fatalf("%+v: got %v, want %v", c, err, want)
	}
}

func (s table) job(name string) (j job) {
	s.t.Helper()
	if err := s.Read(func(v raftnode.View) (err error) { j, err = load(v, name); return err }); err != nil {
		s.t.Fatal(err)
	}
	return j
}

func TestCommandsThatMakeNoSenseAreRefused(t *testing.T) {
	s := table{raftnodetest.NewState(t, newScheduler()), t}
	busy, dead := s.Grant(time.Minute), s.Grant(time.Minute)
	s.Revoke(dead)
	for _, step := range []struct {
		command
		want error
	}{
		{command{}, raftnode.ErrInvalid},
		{command{Assign: "w", Lease: busy}, errNoWork},
		{command{Submit: "first"}, nil},
		{command{Submit: "first"}, errExists},
		{command{Finish: "first"}, errNotHolder},
		{command{Finish: "unknown"}, errNotHolder},
		{command{Assign: "w", Lease: dead}, lease.ErrNotFound},
		{command{Assign: "w", Lease: busy}, nil},
		{command{Submit: "second"}, nil},
		{command{Assign: "w", Lease: busy}, errNoWork},
	} {
		s.want(step.want, step.command)
	}
	if j := s.job("first"); j.Lease != busy || j.Attempts != 1 {
		t.Errorf("the job is %+v", j)
	}
}

func TestADeadWorkersJobGoesToAnotherAndItsTokenIsSpent(t *testing.T) {
	s := table{raftnodetest.NewState(t, newScheduler()), t}
	s.want(nil, command{Submit: "j"})
	s.want(nil, command{Assign: "first", Lease: s.Grant(time.Second)})
	spent := s.job("j").Token
	s.Advance(time.Second)
	s.want(nil, command{Assign: "second", Lease: s.Grant(time.Second)})
	s.want(errNotHolder, command{Finish: "j", Token: spent})
	s.want(nil, command{Finish: "j", Token: s.job("j").Token})

	s.Advance(time.Second) // A finished job is no longer attached to its lease.
	if j := s.job("j"); !j.Done || j.Worker != "second" || j.Attempts != 2 {
		t.Errorf("the job is %+v", j)
	}
}
