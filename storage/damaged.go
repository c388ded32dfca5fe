package storage

import (
	"errors"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// Damage returns the [ErrDamaged] error that [Open] would have returned without
// [Options.KeepDamaged]. It is nil for an undamaged directory, and after [Store.SetAside].
//
// While it is not nil, the Store changes neither the log nor the state. [Store.State] is
// read-only: it is the stored state if all of that can be read, and otherwise empty.
// [Store.Log] is closed.
func (s *Store) Damage() error { return s.databases().damage }

// keepDamaged sets s up as [Store.Damage] describes. It must run before any other goroutine
// can use s.
func (s *Store) keepDamaged(id Identity, damage error) error {
	// Finding the damage may have recorded an error in s.fault, which is never cleared and fails
	// every later write. SetAside must still work, so the Store gets a new s.fault.
	s.fault = newStickyError(s.fault.dir)
	var state *State
	err := s.verifyTables(stateName, stateOptions)
	if err == nil {
		state, err = s.readState(s.disk)
	}
	if errors.Is(err, ErrDamaged) {
		state, err = s.emptyState()
	}
	if err != nil {
		return err
	}
	log := &Log{guard: newCloseGuard(s.fault), fault: s.fault, state: state}
	log.guard.close()
	s.identity, s.data = id, &databases{guard: state.guard, log: log, state: state, files: s.newInventory(), damage: damage}
	return nil
}

// emptyState returns a read-only state with no keys, in memory.
func (s *Store) emptyState() (*State, error) {
	memory := vfs.NewMem()
	disk := newFailStopFS(memory, newStickyError(s.fault.dir))
	db, err := openPebble(disk, s.path(currentName, stateName), stateOptions(disk, s.logger, s.budget))
	if err == nil {
		err = db.Close()
	}
	if err != nil {
		return nil, err
	}
	return s.readState(memory)
}
