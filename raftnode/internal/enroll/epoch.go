package enroll

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// epochPatience is how many election timeouts a seat goes without a leader before
// it gives its own epoch up for a newer one. So a restore or a recovery that was
// a mistake takes no node away from a cluster that works.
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

// followUnseated follows a newer epoch, for a directory that has lost its seat,
// unless a member of its own epoch was found too.
func (e *Enroller) followUnseated(findings []finding) (followed bool, err error) {
	own := e.Cluster()
	newer := superseded(own, findings)
	if newer == nil || e.Store.Identity().Epoch == 0 || slices.ContainsFunc(findings, func(f finding) bool {
		return f.standing.GetSeat() != 0 && own.Same(f.standing.GetCluster())
	}) {
		return false, nil
	}
	return true, e.Follow(*newer)
}

// StartOver resets the roster to this node alone. It is the membership service's
// step at the beginning of an epoch.
func (e *Enroller) StartOver(tx *rsm.Tx) error {
	return e.Members.StartOver(tx, e.claim(), time.Now().Unix())
}

// EpochBegun stores the seat that StartOver gave the directory, once that step is
// durable.
func (e *Enroller) EpochBegun() error {
	seating, _ := e.Members.Seating()
	seat := seating.Servers()[0].GetSeat()
	if err := e.sit(e.Cluster(), seat, seating.Claim(rsm.Seat(seat)).GetId(), nil); err != nil {
		return err
	}
	id := e.Store.Identity()
	e.Logger.Warn("began a new epoch as the only voter", "cluster", id.ClusterName, "id", id.ClusterID, "epoch", id.Epoch)
	return nil
}
