package outside

import (
	"log/slog"
	"math"

	"github.com/quorate/quorate/internal/rsm"
)

// Config configures a [Keeper].
type Config struct {
	Form Form
	// Machine is not used for [InLibrary].
	Machine Machine
	// The journal is trimmed each time that it has grown by either of these.
	Commands int
	Bytes    int64
	Logger   *slog.Logger
}

// Keeper gives a machine each command exactly once. It lasts as long as the machine does, which may
// be longer than a replica or a state. Only the applier's goroutine uses it.
type Keeper struct {
	Config
	store    Store
	stopping func() bool

	// at is the position of the last command that the machine has. Current says that its commands are
	// a prefix of those in the history that the store belongs to.
	at      uint64
	current bool
	// ahead is the position at which Load found the database, if that is past the state and has yet to
	// be found in the log.
	ahead uint64

	header     header
	imageBytes uint64
	// last is the command that Apply was given, until Journal is called.
	last Command
	// added describes the commands that were journaled since the last attempt to trim the journal.
	added growth
	// saving is the image that the driver is writing to the disk, or nil.
	saving *Image
	// failure is the last failure of a snapshot that was logged.
	failure string
}

// growth measures a part of the journal.
type growth struct {
	commands int
	bytes    int64
	// version is the machine's version at its first command.
	version uint32
}

func (g *growth) add(c Command, record []byte) {
	if g.commands == 0 {
		g.version = c.Version
	}
	g.commands, g.bytes = g.commands+1, g.bytes+int64(len(record))
}

// New returns the keeper of a machine that no node has used.
func New(config Config) *Keeper { return &Keeper{Config: config} }

// Use names the state that the next Load is for. Stopping reports whether to abandon a Load.
func (k *Keeper) Use(store Store, stopping func() bool) { k.store, k.stopping = store, stopping }

// Position returns the position of the last command that the machine has.
func (k *Keeper) Position() uint64 { return k.at }

// Apply gives the machine a command, unless it has it already. A database does if it survived a crash
// that took the library's state further back. The error is then [ErrResultLost].
func (k *Keeper) Apply(tx *rsm.Tx, data []byte) ([]byte, error) {
	c := Command{Stamp: tx.Stamp(), Version: tx.Versions().GetMachineVersion(), Data: data}
	if err := tx.Err(); err != nil {
		return nil, err
	}
	if k.last = c; c.Position <= k.at {
		return nil, ErrResultLost
	}
	k.at = c.Position
	return k.Machine.Apply(c)
}

// MayLoseResult reports whether the command at a position, which has just been applied, is one
// whose result some replica may lack. The digest must not cover such a result.
func (k *Keeper) MayLoseResult(position uint64) bool {
	return k.Form == InDatabase && k.last.Position == position
}

// Journal ends a command for the machine, by adding it to the journal. That is not part of the command's
// writes: a rejection must not undo it, nor the digest cover it.
//
// A command that the database had already is added too, since an older copy of the database lacks it.
func (k *Keeper) Journal(tx *rsm.Transaction) {
	c := k.last
	if k.last = (Command{}); c.Position == 0 { // It was rejected before it reached Apply.
		return
	}
	record := c.encode()
	tx.Tx(rsm.Outside).Set(key(journalPrefix, c.Position)[1:], record)
	k.added.add(c, record)
}

// endOfJournal is above every key of the journal.
var endOfJournal = key(journalPrefix, math.MaxUint64)
