package storage

import (
	"errors"
	"fmt"
)

// Stopped is a data directory that no node has open, as [Examine] found it.
type Stopped struct {
	Identity Identity
	// Applied is how far the state had come when it was last flushed. The next
	// start applies the log's committed entries after that.
	Applied Applied
	// LastIndex and LastTerm are those of the log's last entry, and Commit is
	// the index of the last that the directory knows to be committed.
	LastIndex, LastTerm, Commit uint64
	Asides                      []Aside

	store *Store
	state *State // Nil if the directory has no seat.
}

var errNoData = errors.New("it holds no node's data; name the directory that a node was run on")

// Examine locks an existing data directory, verifies all of it and calls use. It
// refuses what [Open] would, but creates nothing, and repairs nothing that a crash
// left, other than to finish a [Restore] or a [Salvage].
func Examine(dir string, o Options, use func(*Stopped) error) error {
	s, id, err := lockStopped(dir, o)
	if err != nil {
		return err
	}
	defer s.lock.unlockAndRemove(s.disk)

	stopped := &Stopped{store: s, Identity: id, Asides: s.Asides()}
	if stopped.Identity.Seat != 0 {
		if err := stopped.read(); err != nil {
			return withDir(dir, err)
		}
		defer stopped.state.closeReadOnly()
	}
	return use(stopped)
}

// lockStopped locks an existing data directory, and returns its identity. Unless it
// fails, the caller must abandon the lock.
func lockStopped(dir string, o Options) (*Store, Identity, error) {
	s, err := newStore(dir, o)
	if err != nil {
		return nil, Identity{}, err
	}
	if found, err := exists(s.disk, dir); !found && err == nil {
		return nil, Identity{}, withDir(dir, errors.New("it does not exist; name the directory that a node was run on"))
	}
	if err := s.lockDirectory(dir); err != nil {
		return nil, Identity{}, withDir(dir, err)
	}
	id, err := s.storedIdentity(o.Accept)
	if err != nil {
		s.lock.unlockAndRemove(s.disk)
		return nil, Identity{}, withDir(dir, err)
	}
	return s, id, nil
}

func (s *Store) storedIdentity(accept func(Identity) error) (Identity, error) {
	if err := s.finishRestore(); err != nil {
		return Identity{}, err
	}
	id, found, err := s.checkOpenable(accept)
	if err == nil && !found {
		err = errNoData
	}
	if err == nil && id.Seat != 0 {
		err = s.moveOldData(id) // With a seat it moves nothing, and refuses another disk's data.
	}
	if err == nil {
		err = s.measureAsides()
	}
	return id, err
}

// read verifies the data, and opens the state for reading.
func (d *Stopped) read() error {
	found, err := d.store.verify(d.Identity)
	if err == nil {
		err = d.store.verifyAllTables()
	}
	if err != nil {
		return err
	}
	log := found.log
	if d.state, err = d.store.readState(d.store.disk); err != nil {
		return err
	}
	d.Applied = d.state.Applied()
	d.LastIndex, d.LastTerm = d.Applied.Index, d.Applied.Term
	if log.meta.holds(d.Applied) {
		d.LastIndex, d.LastTerm = log.meta.last(), log.meta.lastTerm()
	}
	d.Commit = recoverHardState(log.hard, d.Applied, d.LastIndex).GetCommit()
	return nil
}

// Scan visits every key of the state, as [State.Scan] does.
func (d *Stopped) Scan(visit func(key, value []byte) bool) error {
	if d.state == nil {
		return nil
	}
	return d.state.Scan(nil, nil, visit)
}

// SetIdentity durably replaces the identity. A crash leaves the old or the new.
func (d *Stopped) SetIdentity(id Identity) error {
	if id.Disk != d.Identity.Disk {
		return fmt.Errorf("the identity is for disk %s, and this is disk %s", id.Disk, d.Identity.Disk)
	}
	return d.store.fault.check(writeIdentity(d.store.disk, d.store.dir, id))
}
