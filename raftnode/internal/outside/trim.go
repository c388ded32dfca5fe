package outside

import (
	"errors"
	"fmt"

	"github.com/quorate/quorate/internal/rsm"
)

// due reports whether the journal should be trimmed. A large image is rewritten less often, so that
// the cost of a command does not grow with the state. Commands of an old version are not left for a
// later build to replay.
func (k *Keeper) due(version uint32) bool {
	a := k.added
	return a.version < version || (a.commands >= k.Commands || a.bytes >= k.Bytes) && uint64(a.bytes) >= k.imageBytes/2
}

// Trim shortens the journal, if that is due. The driver calls it between transactions. For a machine
// in memory, it returns an image. The driver passes that image's records to [Store.Prepare] while
// commands go on, and then calls [Keeper.Saved].
func (k *Keeper) Trim() (*Image, error) {
	if k.added.commands == 0 || k.saving != nil {
		return nil, nil
	}
	view := rsm.NewView(k.store, rsm.Core, 0)
	if !k.due(view.Versions().GetMachineVersion()) {
		return nil, view.Err()
	}
	if k.added = (growth{}); k.Form == InDatabase {
		return nil, k.trimToDatabase()
	}
	var err error
	k.saving, err = k.takeImage()
	k.Report(err)
	return k.saving, nil
}

// trimToDatabase syncs the database, and only then deletes the commands that it has.
func (k *Keeper) trimToDatabase() error {
	durable, err := k.sync()
	if err != nil || durable == k.header.durable {
		return err
	}
	if durable > k.at {
		return rsm.Errorf(rsm.ErrMachineFailed, "the machine's Sync reports position %d, and its last command was at %d", durable, k.at)
	}
	if err := k.checkNotLost(durable); err != nil {
		return err
	}
	k.header.durable = durable
	return k.store.Update(func(w rsm.Writer) error { return errors.Join(k.writeHeader(w), trimJournal(w, durable)) })
}

func trimJournal(w rsm.Writer, through uint64) error {
	return w.DeleteRange(key(journalPrefix), key(journalPrefix, through+1))
}

func (k *Keeper) takeImage() (*Image, error) {
	snapshot, err := k.Machine.Snapshot()
	if err != nil {
		return nil, fmt.Errorf("take a snapshot of the machine: %w", err)
	}
	return &Image{header: header{form: k.Form, generation: k.header.generation + 1, position: k.at, durable: k.header.durable}, snapshot: snapshot}, nil
}

// Saved takes the result of preparing the image that Trim returned. A failure only leaves the journal
// longer, until the next attempt.
func (k *Keeper) Saved(prepared Prepared, err error) error {
	image := k.saving
	k.saving = nil
	if k.Report(err); err != nil {
		return nil
	}
	return k.adopt(image, prepared)
}

// adopt makes an image durable. One later write then makes it the current image, and deletes the old
// one and the commands that it has.
func (k *Keeper) adopt(image *Image, prepared Prepared) error {
	if err := prepared.Add(); err != nil {
		return err
	}
	old := k.header.generation
	k.header, k.imageBytes = image.header, image.size
	return k.store.Update(func(w rsm.Writer) error {
		return errors.Join(k.writeHeader(w), deleteImage(w, old), trimJournal(w, image.header.position))
	})
}

// Report logs the failure of a snapshot, unless it is the same as the last. Nil means a success.
func (k *Keeper) Report(err error) {
	if err == nil {
		k.failure = ""
	} else if err.Error() != k.failure {
		k.failure = err.Error()
		k.Logger.Warn("a snapshot of the machine has failed, and will be tried again", "reason", k.failure)
	}
}
