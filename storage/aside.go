package storage

import (
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/google/uuid"
)

// Aside is a directory of old data that [Store.SetAside] or [Salvage] has kept.
type Aside struct {
	Path  string
	Bytes int64
}

// asideName matches the name of an [Aside]. It is strict, because PurgeAsides deletes whatever
// matches it.
var asideName = regexp.MustCompile(`^` + asidePrefix + `[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}(\.[0-9]+)?$`)

// SetAside moves the log, the state and a copy of the identity into an [Aside], and starts
// with an empty log and state under a new disk ID. The identity keeps its member and cluster
// fields, and loses its Seat, Founding and Tombstone. After a crash, either all of this has
// happened or none of it.
//
// The old [Log] and [State] are closed; ask the Store for the new ones.
func (s *Store) SetAside() error {
	return s.change(func() error {
		if err := s.databases().close(); err != nil {
			return err
		}
		id := s.Identity()
		if err := s.markCurrent(id); err != nil {
			return err
		}
		// This write is the commit point. After it, the identity in current/ has a different
		// disk ID from the directory's, which tells moveOldData that the data is old.
		id.Disk, id.Seat, id.Founding, id.Tombstone = uuid.New(), 0, nil, nil
		if err := s.fault.check(writeIdentity(s.disk, s.dir, id)); err != nil {
			return err
		}
		if err := s.finishSetAside(id); err != nil {
			return err
		}
		return s.fault.check(s.start(id))
	})
}

// markCurrent stores in current/ the identity that its data belongs to, before the directory gets
// another.
func (s *Store) markCurrent(id Identity) error {
	// In a damaged data directory, current/ itself may be missing.
	if err := s.fault.check(errors.Join(s.disk.MkdirAll(s.path(currentName), dirMode), syncDir(s.disk, s.dir))); err != nil {
		return err
	}
	return s.fault.check(writeIdentity(s.disk, s.path(currentName), id))
}

// finishSetAside moves the old data aside, if a [Store.SetAside] has stored the new identity id and
// has not moved the data yet. It then refreshes the list that [Store.Asides] returns.
func (s *Store) finishSetAside(id Identity) error {
	if err := s.fault.check(s.moveOldData(id)); err != nil {
		return err
	}
	return s.fault.check(s.measureAsides())
}

// moveOldData sets current/ aside if it holds an identity whose disk ID differs from id's.
func (s *Store) moveOldData(id Identity) error {
	old, found, err := readIdentity(s.disk, s.path(currentName))
	if !found || old.Disk == id.Disk {
		return err
	}
	if id.Seat != 0 {
		return damaged("it holds seat %d as disk %s, but its data is that of disk %s", id.Seat, id.Disk, old.Disk)
	}
	return s.renameAside(old)
}

// renameAside durably renames current/, which holds the data of identity old, to a new [Aside]
// directory.
func (s *Store) renameAside(old Identity) error {
	path, err := s.freeAsidePath(old)
	if err != nil {
		return err
	}
	return renameDurably(s.disk, s.path(currentName), path)
}

// freeAsidePath returns an unused path for setting aside the data of identity old. The usual name
// is taken if an operator copied this data back from an earlier [Aside] directory.
func (s *Store) freeAsidePath(old Identity) (string, error) {
	name := asidePrefix + old.Disk.String()
	for n := 2; ; n++ {
		if taken, err := exists(s.disk, s.path(name)); !taken {
			return s.path(name), err
		}
		name = fmt.Sprintf("%s%s.%d", asidePrefix, old.Disk, n)
	}
}

func (s *Store) measureAsides() error {
	names, err := s.disk.List(s.dir)
	if err != nil {
		return err
	}
	slices.Sort(names)
	var asides []Aside
	for _, name := range names {
		if asideName.MatchString(name) {
			asides = append(asides, Aside{s.path(name), treeSize(s.disk, s.path(name))})
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.asides = asides
	return nil
}

// Asides lists the data that has been set aside. It does not read the disk.
func (s *Store) Asides() []Aside {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.asides)
}

// ForgetDeletedAsides drops from [Store.Asides] whatever somebody else has deleted or moved away.
func (s *Store) ForgetDeletedAsides() {
	for _, aside := range s.Asides() {
		if found, err := exists(s.disk, aside.Path); !found && err == nil {
			s.mu.Lock()
			s.asides = slices.DeleteFunc(s.asides, func(listed Aside) bool { return listed == aside })
			s.mu.Unlock()
		}
	}
}

// PurgeAsides deletes the data that has been set aside. If some cannot be deleted it returns an
// error, and the Store stays usable.
func (s *Store) PurgeAsides() error { return s.purge(s.Asides) }

// PurgeRemovedAsides is like [Store.PurgeAsides], for only the data of seats that were removed from
// the directory's present epoch. Such data holds no acknowledged write that the cluster lacks.
func (s *Store) PurgeRemovedAsides() error {
	now := s.Identity()
	removed := slices.DeleteFunc(s.Asides(), func(aside Aside) bool {
		old, _, _ := readIdentity(s.disk, aside.Path) // Data whose identity cannot be read is kept.
		return old.Tombstone == nil || old.ClusterID != now.ClusterID || old.Epoch != now.Epoch || old.EpochSalt != now.EpochSalt
	})
	if len(removed) == 0 {
		return nil
	}
	return s.purge(func() []Aside { return removed })
}

func (s *Store) purge(asides func() []Aside) error {
	return s.change(func() error {
		var stuck error
		for _, aside := range asides() {
			if err := s.disk.RemoveAll(aside.Path); err != nil {
				stuck = fmt.Errorf("delete the data set aside in %q: %w", aside.Path, err)
			}
		}
		s.fault.set(syncDir(s.disk, s.dir))
		if err := s.fault.check(s.measureAsides()); err != nil {
			return err
		}
		return stuck
	})
}
