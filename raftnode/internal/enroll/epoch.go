package enroll

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership"
)

// epochPatience is how many election timeouts an epoch must have been seen not to work
// before it is given up for a newer one.
const epochPatience = 10

// SupersededError ends a node's time on a seat whose epoch is over. Pass it to
// [Enroller.Follow].
type SupersededError struct{ by finding }

func (e SupersededError) Error() string {
	return fmt.Sprintf("the cluster was restored or recovered, and has gone on in epoch %d at %s",
		e.by.standing.GetCluster().GetEpoch().GetNumber(), e.by.address)
}

func (SupersededError) Unwrap() error { return rsm.ErrNotMember }

// superseded returns an error that names the newest epoch of own in which a
// member was found, or nil if none is newer than own.
func superseded(own *wire.Cluster, findings []finding) *SupersededError {
	var newest *SupersededError
	number := own.GetEpoch().GetNumber()
	for _, f := range findings {
		if c := f.standing.GetCluster(); f.standing.GetSeat() != 0 && bytes.Equal(c.GetId(), own.GetId()) && c.GetEpoch().GetNumber() > number {
			newest, number = &SupersededError{f}, c.GetEpoch().GetNumber()
		}
	}
	return newest
}

// Follow moves the directory to a newer epoch, as a blank disk. Its data is set
// aside, since it may hold writes that the newer epoch lacks.
func (e *Enroller) Follow(newer SupersededError) error {
	if e.Store.Identity().Seat != 0 {
		if err := e.SetAside(newer.Error()); err != nil {
			return err
		}
	}
	id, epoch := e.Store.Identity(), newer.by.standing.GetCluster().GetEpoch()
	id.Epoch, id.EpochSalt = epoch.GetNumber(), epoch.GetSalt()
	if err := e.Store.SetIdentity(id); err != nil {
		return err
	}
	e.hear(newer.by.address, lead{seat: rsm.Seat(newer.by.standing.GetSeat())})
	e.prompt()
	return nil
}

// mayFollow says what keeps a directory with data from following a newer epoch, or "".
//
// That data may hold writes which the newer epoch lacks, so it takes an operator's word:
// that epoch's goal must ask for this node's name. The word does not count if this epoch
// has gone on working since the newer one was made.
func (e *Enroller) mayFollow(ctx context.Context, newer SupersededError) (obstacle string) {
	made := time.UnixMilli(int64(newer.by.standing.GetCluster().GetEpoch().GetNumber()))
	if e.lastLed.Sub(made) > epochPatience*e.ElectionTimeout {
		return "this node's own epoch has worked since, so it keeps its data; stop the nodes of one epoch, and start them on empty directories"
	}
	roster, _ := e.rosterAt(ctx, newer.by.address, membership.Stale())
	key := e.Claim.GetNameKey()
	if slices.ContainsFunc(roster.Goal, func(t membership.Target) bool { return hasKey(t.Name, key) && t.Role != 0 }) &&
		!slices.ContainsFunc(roster.Members, func(m membership.Member) bool { return hasKey(m.Name, key) }) {
		return ""
	}
	return fmt.Sprintf("this node may hold writes which the new epoch lacks, and keeps them; to have it set them aside and join, add %q there",
		e.Claim.GetName())
}

// followUnseated follows a newer epoch, for a directory that does not run on a seat,
// unless a member of its own epoch was found too.
func (e *Enroller) followUnseated(ctx context.Context, findings []finding) (followed bool, err error) {
	own, id := e.Cluster(), e.Store.Identity()
	newer := superseded(own, findings)
	if newer == nil || id.Epoch == 0 || slices.ContainsFunc(findings, func(f finding) bool {
		return f.standing.GetSeat() != 0 && own.Same(f.standing.GetCluster())
	}) {
		return false, nil
	}
	if id.Seat != 0 && e.mayFollow(ctx, *newer) != "" {
		return false, nil
	}
	return true, e.Follow(*newer)
}
