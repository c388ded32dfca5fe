package outside

import (
	"cmp"
	"fmt"

	"github.com/quorate/quorate/internal/rsm"
)

// This file decides whether a database belongs to the data directory. A database reports only a position,
// which must be the last that the header has as durable, or else that of a later command of the machine.
// Such a command is in the journal or, if the state has yet to reach it, in the log: an entry is applied
// only once this node has synced it.

// openDatabase finds how far the database has come, which may be behind the state or ahead of it.
func (k *Keeper) openDatabase(wasCurrent bool) error {
	durable, err := k.sync()
	if err != nil {
		return err
	}
	if !wasCurrent {
		k.at = durable
	}
	if durable <= k.header.durable {
		return k.checkNotLost(durable)
	}
	if view := rsm.NewView(k.store, rsm.Core, 0); durable > view.Cursor().GetPosition() {
		k.ahead = durable
		return view.Err()
	}
	if _, found, err := k.store.Get(key(journalPrefix, durable)); !found {
		return cmp.Or(err, unknownPosition(durable))
	}
	return nil
}

// CheckAhead refuses a database that Load has found ahead of the state, unless the log has a command of
// the machine at its position. It is called after Load, before any command or read.
func (k *Keeper) CheckAhead(inLog func(position uint64) (bool, error)) error {
	if k.ahead == 0 {
		return nil
	}
	if found, err := inLog(k.ahead); !found {
		return cmp.Or(err, unknownPosition(k.ahead))
	}
	return nil
}

// BeginEpoch takes the database as it is, even if it has commands that the log has lost. It is called in
// place of CheckAhead, between transactions, once the state has reached the end of the log at position last.
func (k *Keeper) BeginEpoch(last uint64) error {
	if k.Form != InDatabase {
		return nil
	}
	if k.ahead > last {
		k.Logger.Warn("the machine's database has commands that the log lacks, and the new epoch keeps them", "database_position", k.ahead, "log_position", last)
	}
	return k.trimToDatabase()
}

func (k *Keeper) checkNotLost(durable uint64) error {
	if durable < k.header.durable {
		return mismatch("it is at position %d, and had reported %d as durable, so it has lost commands that this node no longer has", durable, k.header.durable)
	}
	return nil
}

func unknownPosition(position uint64) error {
	return mismatch("it is at position %d, where this node has no command for it, so it belongs to another cluster or epoch, or to a later copy of the data directory", position)
}

func mismatch(format string, args ...any) error {
	return rsm.Errorf(rsm.ErrDamaged, "the machine's database does not match the data directory: %s; put the right database back, or else "+
		"move the directory away and start the node again, so that it copies both from the other members", fmt.Sprintf(format, args...))
}
