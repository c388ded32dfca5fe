// Package raftconf translates between [rsm.Configuration] and Raft's own types.
//
// Raft panics at a change of configuration that it cannot make, and would do so again after each
// restart. So every change is tried here first: before it is proposed, and before it is applied.
package raftconf

import (
	"errors"
	"fmt"
	"slices"

	"go.etcd.io/raft/v3/confchange"
	pb "go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
)

// FromConfState returns the configuration that Raft describes with cs.
func FromConfState(cs *pb.ConfState) rsm.Configuration {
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

// ToConfState is the inverse of [FromConfState].
func ToConfState(c rsm.Configuration) *pb.ConfState {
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

// Snapshot returns the metadata of a snapshot whose last entry has the given index and term.
func Snapshot(index, term uint64, cs *pb.ConfState) *pb.Snapshot {
	return &pb.Snapshot{Metadata: &pb.SnapshotMetadata{Index: &index, Term: &term, ConfState: proto.CloneOf(cs)}}
}

// Validate returns an error unless Raft would accept cs in a snapshot.
func Validate(cs *pb.ConfState) error {
	_, err := restore(cs)
	return err
}

// restore returns a changer whose configuration is cs, if Raft would accept cs.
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

// TryChange returns the configuration that Raft would reach by change.
func TryChange(from rsm.Configuration, change *pb.ConfChangeV2) (rsm.Configuration, error) {
	changer, err := restore(ToConfState(from))
	if err != nil {
		return from, err
	}
	t := &changer.Tracker
	switch transition, n := change.GetTransition(), len(change.GetChanges()); {
	case transition == pb.ConfChangeTransitionAuto && n == 0:
		t.Config, t.Progress, err = changer.LeaveJoint()
	case transition == pb.ConfChangeTransitionAuto:
		t.Config, t.Progress, err = changer.Simple(change.GetChanges()...)
		if err == nil && !slices.Equal(FromConfState(t.ConfState()).Voters, from.Voters) {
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
	return FromConfState(t.ConfState()), nil
}

// ChangeBetween returns the one change that leads from a configuration to another.
func ChangeBetween(from, to rsm.Configuration) (*pb.ConfChangeV2, error) {
	change := &pb.ConfChangeV2{}
	if !from.Joint() {
		for _, seat := range (rsm.Configuration{Voters: from.Seats(), Learners: to.Seats()}).Seats() {
			if kind := changeTo(to, seat); kind != changeTo(from, seat) {
				change.Changes = append(change.Changes, &pb.ConfChangeSingle{Type: kind.Enum(), NodeId: new(uint64(seat))})
			}
		}
		if to.Joint() {
			change.Transition = pb.ConfChangeTransitionJointExplicit.Enum()
		}
	}
	reached, err := TryChange(from, change)
	if err == nil && !reached.Equal(to) {
		err = fmt.Errorf("one step leads to %+v", reached)
	}
	return change, err
}

// changeTo returns the type of change that gives seat the role that it has in c: voter, learner or
// none.
func changeTo(c rsm.Configuration, seat rsm.Seat) pb.ConfChangeType {
	switch {
	case slices.Contains(c.Voters, seat):
		return pb.ConfChangeAddNode
	case slices.Contains(c.Learners, seat):
		return pb.ConfChangeAddLearnerNode
	}
	return pb.ConfChangeRemoveNode
}
