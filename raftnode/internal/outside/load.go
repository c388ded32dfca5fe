package outside

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/quorate/quorate/internal/rsm"
)

// Check refuses a state whose machine has another form than this node's.
func (k *Keeper) Check(state rsm.Reader) error {
	stored, err := readHeader(state)
	view := rsm.NewView(state, rsm.Machine, 0)
	// Until the cluster has a machine, a header says only what some node was started with.
	differs := stored.form != k.Form && stored.form != InLibrary && view.Versions().GetMachineVersion() > 0
	if stored.form == InLibrary && k.Form != InLibrary {
		for range view.Range(nil, nil) {
			differs = true
			break
		}
	}
	if err := cmp.Or(err, view.Err()); err != nil || !differs {
		return err
	}
	return rsm.Errorf(rsm.ErrIncompatible, "the cluster's machine keeps its state %v, and this node's does not; to change that, Import the state into a new cluster", stored.form)
}

// Load brings the machine up to the library's state, or leaves it ahead. It is called at the start
// of each replica, and after a snapshot has replaced the state, which installed says. Empty says that
// the node has no state yet, so the machine will be replaced by a snapshot.
//
// After a crash at any point, it is enough to call it again.
func (k *Keeper) Load(empty, installed bool) (err error) {
	wasCurrent := k.current
	if k.current, k.saving, k.last, k.added, k.imageBytes, k.ahead = false, nil, (Command{}), (growth{}), 0, 0; empty {
		return nil
	}
	if err := k.Check(k.store); err != nil {
		return err
	}
	if k.header, err = readHeader(k.store); err != nil {
		return err
	}
	if k.header.form != k.Form {
		k.header = header{}
	}
	if err := k.deleteLeftovers(); err != nil || k.Form == InLibrary {
		return err
	}

	switch h := k.header; {
	case h.form == InLibrary, installed && h.generation == 0: // The sender of that snapshot has no machine yet.
		err = k.begin()
	case h.form == InMemory:
		err = k.loadMemory(wasCurrent)
	case h.generation != 0:
		err = k.restoreDatabase()
	default:
		err = k.openDatabase(wasCurrent)
	}
	if err == nil {
		err = k.replayJournal()
	}
	k.current = err == nil
	return err
}

// deleteLeftovers deletes the images other than the current one, which a crash can leave, and
// everything if there is no header of this form. That is flushed, since a later image is made durable
// out of order with other writes, and may have the same keys.
func (k *Keeper) deleteLeftovers() error {
	end := []byte{byte(rsm.Outside) + 1}
	spans := [][2][]byte{{key(imagePrefix), key(imagePrefix, k.header.generation)}, {key(imagePrefix, k.header.generation+1), end}}
	if k.header.form == InLibrary {
		spans = [][2][]byte{{{byte(rsm.Outside)}, end}}
	}
	for _, span := range spans {
		found := false
		err := k.store.Scan(span[0], span[1], func(_, _ []byte) bool { found = true; return false })
		if err == nil && found {
			err = k.updateDurably(func(w rsm.Writer) error { return w.DeleteRange(span[0], span[1]) })
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (k *Keeper) updateDurably(write func(rsm.Writer) error) error {
	if err := k.store.Update(write); err != nil {
		return err
	}
	return k.store.Flush()
}

// begin writes the first header, for a machine that has had no command. The header is durable before
// the machine gets one. So a database that has commands, beside a state with no header, is foreign.
func (k *Keeper) begin() (err error) {
	if k.Form == InDatabase {
		if k.at, err = k.sync(); err != nil {
			return err
		}
	}
	if k.at != 0 {
		return rsm.Errorf(rsm.ErrIncompatible, "the machine has commands up to position %d, and this cluster has never given it any; "+
			"start the node with an empty machine, or Import this one to keep its state", k.at)
	}
	if k.header = (header{form: k.Form}); k.Form == InDatabase {
		return k.updateDurably(k.writeHeader)
	}
	// Without an image of the first state, there would be no way to take a used machine back to it.
	image, err := k.takeImage()
	if err != nil {
		return err
	}
	prepared, err := k.store.Prepare(image.Records(context.Background()))
	if err != nil {
		return err
	}
	return k.adopt(image, prepared)
}

func (k *Keeper) writeHeader(w rsm.Writer) error { return w.Set(key(headerKey), k.header.encode()) }

// loadMemory restores the image, unless the machine already has all of it. The image in a leader's
// snapshot can be older than what this machine has, and readers must never see it go back.
func (k *Keeper) loadMemory(wasCurrent bool) (err error) {
	view := rsm.NewView(k.store, rsm.Core, 0)
	if wasCurrent && k.header.position <= k.at && k.at <= view.Cursor().GetPosition() {
		k.imageBytes, err = imageSize(k.store, k.header.generation)
		return cmp.Or(view.Err(), err)
	}
	return k.restore()
}

func (k *Keeper) restore() (err error) {
	if k.imageBytes, err = imageSize(k.store, k.header.generation); err != nil {
		return err
	}
	r := &chunkReader{state: k.store, stopping: k.stopping, generation: k.header.generation, size: k.imageBytes}
	if err := k.Machine.Restore(r); err != nil || r.err != nil {
		return cmp.Or(r.err, fmt.Errorf("restore the machine from a snapshot: %w", err))
	}
	k.at = k.header.position
	return nil
}

// restoreDatabase replaces the database with the image, whatever position it reports: it may be of
// another epoch, or half restored. The image is deleted only once the database is durable.
func (k *Keeper) restoreDatabase() error {
	if err := k.restore(); err != nil {
		return err
	}
	durable, err := k.sync()
	if err != nil {
		return err
	}
	if durable < k.header.durable {
		return rsm.Errorf(rsm.ErrMachineFailed, "the machine's Sync reports position %d after Restore, and the snapshot was taken at %d; "+
			"a snapshot must include the position", durable, k.header.durable)
	}
	generation := k.header.generation
	k.at, k.header, k.imageBytes = max(k.at, durable), header{form: InDatabase, durable: durable}, 0
	// The flush only spares the next start from doing all this again.
	return k.updateDurably(func(w rsm.Writer) error { return errors.Join(k.writeHeader(w), deleteImage(w, generation)) })
}

func deleteImage(w rsm.Writer, generation uint64) error {
	return w.DeleteRange(key(imagePrefix, generation), key(imagePrefix, generation+1))
}

func (k *Keeper) sync() (uint64, error) {
	durable, err := k.Machine.Sync()
	if err != nil {
		return 0, fmt.Errorf("sync the machine's database: %w", err)
	}
	return durable, nil
}

// replayJournal gives the machine the commands that the state has and it lacks. Their results were
// stored when they first ran.
func (k *Keeper) replayJournal() (err error) {
	scanErr := k.store.Scan(key(journalPrefix), endOfJournal, func(key, record []byte) bool {
		err = k.replay(key, record)
		return err == nil
	})
	return cmp.Or(err, scanErr)
}

func (k *Keeper) replay(key, record []byte) error {
	c, err := decodeCommand(key, record)
	if err != nil {
		return err
	}
	if k.stopping() {
		return ErrStopping
	}
	if k.added.add(c, record); c.Position <= k.at {
		return nil
	}
	k.at = c.Position
	if _, err := k.Machine.Apply(c); err != nil && !IsOutcome(err) {
		return fmt.Errorf("apply the command at position %d again: %w", c.Position, err)
	}
	return nil
}
