package storage

import (
	"errors"

	"github.com/quorate/quorate/internal/pathname"
)

// Stopped is a data directory that no node has open, as [Examine] found it.
type Stopped struct {
	Identity Identity
	// Applied describes the last entry that the state had applied when it was last flushed. The
	// next start applies the log's committed entries after that.
	Applied Applied
	// LastIndex and LastTerm are those of the log's last entry. Commit is the commit index
	// that the next start would use.
	LastIndex, LastTerm, Commit uint64
	Asides                      []Aside

	store *Store
	state *State // Nil if the directory has no seat.
}

var errNoData = errors.New("it holds no node's data; name the directory that a node was run on")

// Examine locks an existing data directory, verifies all of it and calls use. It refuses the
// same directories as [Open]. It creates nothing and does no crash recovery, other than to
// finish a [Restore] or a [Salvage].
func Examine(dir string, o Options, use func(*Stopped) error) error {
	s, err := lockStopped(dir, o)
	if err != nil {
		return err
	}
	defer s.lock.unlockAndRemove(s.disk)

	stopped := &Stopped{store: s, Identity: s.Identity(), Asides: s.Asides()}
	if stopped.Identity.Seat != 0 {
		if err := stopped.read(); err != nil {
			return withDir(dir, err)
		}
		defer stopped.state.closeReadOnly()
	}
	return use(stopped)
}

// lockStopped locks an existing data directory, and returns a Store with its identity and no
// open databases. If it succeeds, the caller must unlock the directory.
func lockStopped(dir string, o Options) (*Store, error) {
	s, err := newStore(dir, o)
	if err != nil {
		return nil, err
	}
	if found, err := exists(s.disk, dir); !found && err == nil {
		return nil, withDir(dir, pathname.Explain(dir, errors.New("it does not exist; name the directory that a node was run on")))
	}
	if err := s.lockDirectory(dir); err != nil {
		return nil, withDir(dir, err)
	}
	if err := s.loadStopped(o.Accept); err != nil {
		s.lock.unlockAndRemove(s.disk)
		return nil, withDir(dir, err)
	}
	return s, nil
}

// loadStopped reads the identity and the list of data that is set aside.
func (s *Store) loadStopped(accept func(Identity) error) error {
	id, found, err := s.loadIdentity(accept)
	s.identity = id
	if err == nil && !found {
		err = errNoData
	}
	if err == nil && id.Seat != 0 {
		err = s.moveOldData(id) // With a seat, this only checks the data's disk ID.
	}
	if err == nil {
		err = s.measureAsides()
	}
	return err
}

// read verifies the data, and opens the state for reading.
func (d *Stopped) read() error {
	log, err := d.store.verify(d.Identity)
	if err == nil {
		err = d.store.verifyAllTables()
	}
	if err != nil {
		return err
	}
	if d.state, err = d.store.readState(d.store.disk); err != nil {
		return err
	}
	d.Applied = d.state.Applied()
	d.LastIndex, d.LastTerm = d.Applied.Index, d.Applied.Term
	if log.meta.Holds(d.Applied.Index, d.Applied.Term) {
		d.LastIndex, d.LastTerm = log.meta.Last(), log.meta.LastTerm()
	}
	d.Commit = log.hard.Recover(d.Applied.Index, d.Applied.Term, d.LastIndex).Commit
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
func (d *Stopped) SetIdentity(id Identity) error { return d.store.SetIdentity(id) }
