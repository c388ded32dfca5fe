package replica

import (
	"errors"
	"fmt"
	"slices"

	"go.etcd.io/raft/v3/confchange"
	pb "go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"

	"github.com/quorate/quorate/internal/rsm"
)

// This file translates between [rsm.Configuration] and Raft's own types. Raft
// panics at a change that it cannot make, and does so again after each restart,
// so every change is tried here first: before it is proposed, and again before
// it is applied.

func fromConfState(cs *pb.ConfState) rsm.Configuration {
	seats := func(lists ...[]uint64) []rsm.Seat {
		var all []rsm.Seat
		for _, id := range slices.Concat(lists...) {
			all = append(all, rsm.Seat(id))
		}
		slices.Sort(all)
		return all
	}
	return rsm.Configuration{
		Voters:   seats(cs.GetVoters()),
		Outgoing: seats(cs.GetVotersOutgoing()),
		Learners: seats(cs.GetLearners(), cs.GetLearnersNext()),
	}
}

func toConfState(c rsm.Configuration) *pb.ConfState {
	cs := &pb.ConfState{AutoLeave: new(false)}
	for _, seat := range c.Voters {
		cs.Voters = append(cs.Voters, uint64(seat))
	}
	for _, seat := range c.Outgoing {
		cs.VotersOutgoing = append(cs.VotersOutgoing, uint64(seat))
	}
	for _, seat := range c.Learners {
		if slices.Contains(c.Outgoing, seat) {
			cs.LearnersNext = append(cs.LearnersNext, uint64(seat))
		} else {
			cs.Learners = append(cs.Learners, uint64(seat))
		}
	}
	return cs
}

// seatsOf returns every seat in c, sorted.
func seatsOf(c rsm.Configuration) []rsm.Seat {
	all := slices.Concat(c.Voters, c.Outgoing, c.Learners)
	slices.Sort(all)
	return slices.Compact(all)
}

func votes(c rsm.Configuration, seat rsm.Seat) bool {
	return slices.Contains(c.Voters, seat) || slices.Contains(c.Outgoing, seat)
}

// restore returns a changer that stands at cs, if Raft would accept cs.
func restore(cs *pb.ConfState) (changer confchange.Changer, err error) {
	if len(cs.GetVoters()) == 0 {
		return changer, errors.New("the configuration has no voter")
	}
	changer.Tracker = tracker.MakeProgressTracker(1, 0)
	changer.Tracker.Config, changer.Tracker.Progress, err = confchange.Restore(changer, cs)
	if err != nil {
		return changer, err
	}
	return changer, cs.Equivalent(changer.Tracker.ConfState())
}

// tryChange returns the configuration that Raft would reach by change.
func tryChange(from rsm.Configuration, change *pb.ConfChangeV2) (rsm.Configuration, error) {
	changer, err := restore(toConfState(from))
	if err != nil {
		return from, err
	}
	t := &changer.Tracker
	switch transition, n := change.GetTransition(), len(change.GetChanges()); {
	case transition == pb.ConfChangeTransitionAuto && n == 0:
		t.Config, t.Progress, err = changer.LeaveJoint()
	case transition == pb.ConfChangeTransitionAuto:
		t.Config, t.Progress, err = changer.Simple(change.GetChanges()...)
		if err == nil && !slices.Equal(fromConfState(t.ConfState()).Voters, from.Voters) {
			err = errors.New("voters change only through a joint configuration")
		}
	case transition == pb.ConfChangeTransitionJointExplicit && n > 0:
		t.Config, t.Progress, err = changer.EnterJoint(false, change.GetChanges()...)
	default:
		err = fmt.Errorf("no change is made by transition %v with %d parts", transition, n)
	}
	if err != nil {
		return from, err
	}
	return fromConfState(t.ConfState()), nil
}

// changeBetween returns the one change that leads from a configuration to another.
func changeBetween(from, to rsm.Configuration) (*pb.ConfChangeV2, error) {
	change := &pb.ConfChangeV2{}
	if !from.Joint() {
		for _, seat := range seatsOf(rsm.Configuration{Voters: seatsOf(from), Learners: seatsOf(to)}) {
			if kind := changeTo(to, seat); kind != changeTo(from, seat) {
				change.Changes = append(change.Changes, &pb.ConfChangeSingle{Type: kind.Enum(), NodeId: new(uint64(seat))})
			}
		}
		if to.Joint() {
			change.Transition = pb.ConfChangeTransitionJointExplicit.Enum()
		}
	}
	reached, err := tryChange(from, change)
	if err == nil && !reached.Equal(to) {
		err = fmt.Errorf("one step leads to %+v", reached)
	}
	return change, err
}

// changeTo returns the change that gives seat the place it has in c.
func changeTo(c rsm.Configuration, seat rsm.Seat) pb.ConfChangeType {
	switch {
	case slices.Contains(c.Voters, seat):
		return pb.ConfChangeAddNode
	case slices.Contains(c.Learners, seat):
		return pb.ConfChangeAddLearnerNode
	}
	return pb.ConfChangeRemoveNode
}

// stepsOf returns the calls that make Raft perform change. Given several
// changes of learners at once, Raft would enter a joint configuration; they
// touch no quorum, so they are given one by one.
func stepsOf(change *pb.ConfChangeV2) []*pb.ConfChangeV2 {
	if change.GetTransition() != pb.ConfChangeTransitionAuto || change.LeaveJoint() {
		return []*pb.ConfChangeV2{change}
	}
	steps := make([]*pb.ConfChangeV2, len(change.GetChanges()))
	for i, single := range change.GetChanges() {
		steps[i] = &pb.ConfChangeV2{Changes: []*pb.ConfChangeSingle{single}}
	}
	return steps
}
