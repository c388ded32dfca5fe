package storage

// haltedName is the file in current/ that [Store.Halt] writes. It holds the reason why the node
// must not serve the log and state in that directory.
const haltedName = "HALTED"

const maxHaltedSize = 1 << 20

// Halt durably records why the data must not be served again. The record is stored with the
// log and the state, so [Store.SetAside] moves it aside too.
func (s *Store) Halt(reason string) error {
	return s.change(func() error {
		return s.fault.check(replaceFile(s.disk, s.path(currentName, haltedName), reason))
	})
}

// Halted returns the reason that [Store.Halt] recorded, if it was called.
func (s *Store) Halted() (reason string, halted bool, err error) {
	text, halted, err := readIfExists(s.disk, s.path(currentName, haltedName), maxHaltedSize)
	if err != nil {
		return "", false, s.fault.check(err)
	}
	return string(text), halted, nil
}

// Resume durably removes the record of a [Store.Halt].
func (s *Store) Resume() error {
	return s.change(func() error {
		err := s.disk.Remove(s.path(currentName, haltedName))
		if err == nil {
			err = syncDir(s.disk, s.path(currentName))
		}
		return s.fault.check(err)
	})
}
