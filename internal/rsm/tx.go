package rsm

import (
	"cmp"
	"errors"
	"slices"

	"github.com/quorate/quorate/internal/wire"
)

// Stamp identifies a command's place in the log, and who sent it.
type Stamp struct {
	// Index is the entry's index, which the commands of one entry share.
	Index uint64
	// Position is the command's sequence number. It only increases.
	Position uint64
	// Time is the entry's cluster time.
	Time Time
	// Proposer is the name of the node that proposed the command.
	Proposer string
	// Client names the remote caller on whose behalf it was proposed, if any.
	Client string
	// Guard has the conditions that must hold for the command to be applied, or is nil. See
	// [CheckGuard].
	Guard *wire.Guard
}

// Caller returns the name of the remote client that sent the command, or else of the node that
// proposed it.
func (s Stamp) Caller() string { return cmp.Or(s.Client, s.Proposer) }

// Transaction gathers the effects of consecutive commands, which reach the
// state together or not at all. It belongs to the applier goroutine.
type Transaction struct {
	source  source
	overlay overlay
	txs     map[ServiceID]*Tx
	hooks   []func()
	key     []byte // Tx.Get reuses it.

	// These describe the running command.
	stamp  Stamp
	undo   []func()
	atEnd  []func()
	target *Configuration
}

// Begin starts a transaction on top of state.
func Begin(state Reader) *Transaction {
	t := &Transaction{overlay: newOverlay(state), txs: map[ServiceID]*Tx{}}
	t.source.reader = &t.overlay
	return t
}

// Reset starts the next transaction on the same state, reusing this one's memory.
func (t *Transaction) Reset() {
	t.overlay.reset()
	clear(t.hooks)
	t.hooks = t.hooks[:0]
}

// Run runs one command. If apply returns an error, everything it did is undone. After a
// storage error, Run returns that error instead of apply's result.
func (t *Transaction) Run(service ServiceID, stamp Stamp, apply func(*Tx) ([]byte, error)) ([]byte, error) {
	t.stamp, t.source.now = stamp, stamp.Time
	t.undo, t.atEnd, t.target = t.undo[:0], t.atEnd[:0], nil
	t.overlay.checkpoint()
	hooks := len(t.hooks)

	result, err := apply(t.Tx(service))
	for i := 0; err == nil && i < len(t.atEnd); i++ {
		t.atEnd[i]()
	}
	if t.source.err != nil {
		return nil, t.source.err
	}
	if err != nil {
		t.overlay.rollback()
		for _, undo := range slices.Backward(t.undo) {
			undo()
		}
		t.hooks, t.target = t.hooks[:hooks], nil
		return nil, err
	}
	return result, nil
}

// Tx returns the handle through which a service reads and writes its keys in this transaction.
// Writes made outside [Transaction.Run] are never rolled back.
func (t *Transaction) Tx(service ServiceID) *Tx {
	tx := t.txs[service]
	if tx == nil {
		tx = &Tx{View: View{source: &t.source, service: service}, t: t}
		t.txs[service] = tx
	}
	return tx
}

// Reconfigured returns the configuration that the last command asked for.
func (t *Transaction) Reconfigured() (Configuration, bool) {
	if t.target == nil {
		return Configuration{}, false
	}
	return *t.target, true
}

// Size returns about how many bytes the transaction has written.
func (t *Transaction) Size() int { return t.overlay.size }

// Len returns how many writes the transaction has made.
func (t *Transaction) Len() int { return len(t.overlay.writes) }

// Writer receives the writes of a transaction. It must copy the keys and values.
type Writer interface {
	Set(key, value []byte) error
	Delete(key []byte) error
	// DeleteRange deletes the keys in [lower, upper).
	DeleteRange(lower, upper []byte) error
}

// Flush passes the deleted ranges to w, and then the last write to each key, in key order. It
// fails if the transaction had a storage error.
func (t *Transaction) Flush(w Writer) error {
	if t.source.err != nil {
		return t.source.err
	}
	return t.overlay.flush(w)
}

// Hooks returns the AfterCommit hooks, in the order they were added, for a caller that runs them
// itself.
func (t *Transaction) Hooks() []func() { return t.hooks }

// Committed runs the AfterCommit hooks, in the order they were added.
func (t *Transaction) Committed() {
	for _, hook := range t.hooks {
		hook()
	}
}

// Tx is a service's handle on the running command. It reads its own writes and
// those of the commands before it. It is valid only until Apply returns.
type Tx struct {
	View
	t *Transaction
}

// Get is [View.Get], with no allocation for the key.
func (tx *Tx) Get(key []byte) (value []byte, found bool) {
	tx.t.key = append(append(tx.t.key[:0], byte(tx.service)), key...)
	value, found, err := tx.t.overlay.Get(tx.t.key)
	tx.Fail(err)
	return value, found
}

// Stamp returns the running command's place in the log.
func (tx *Tx) Stamp() Stamp { return tx.t.stamp }

// Set stores value under key. It keeps value, which must not change afterwards.
func (tx *Tx) Set(key, value []byte) {
	tx.t.overlay.put(Write{Key: tx.t.overlay.copyKey(tx.service, key), Value: value})
}

// Delete removes key, if it is there.
func (tx *Tx) Delete(key []byte) {
	tx.t.overlay.put(Write{Key: tx.t.overlay.copyKey(tx.service, key), Deleted: true})
}

// DeleteAndCopy is Delete, and returns a copy of key that the caller may keep but not change. The
// transaction shares that copy instead of making its own.
func (tx *Tx) DeleteAndCopy(key []byte) []byte {
	stored := StoredKey(tx.service, key)
	tx.t.overlay.put(Write{Key: stored, Deleted: true})
	return stored[1:]
}

// DeleteRange removes every key in [lower, upper), which must not be empty, in one write. A nil upper
// means no bound. That write slows reads until it is compacted away, so it is only for replacing a
// great many bytes of deletes.
func (tx *Tx) DeleteRange(lower, upper []byte) {
	end := []byte{byte(tx.service) + 1}
	if upper != nil {
		end = StoredKey(tx.service, upper)
	}
	tx.t.overlay.put(Write{Key: tx.t.overlay.copyKey(tx.service, lower), Deleted: true, End: end})
}

// DeletePrefix is DeleteRange for the keys that start with prefix.
func (tx *Tx) DeletePrefix(prefix []byte) { tx.DeleteRange(prefix, PrefixEnd(prefix)) }

// AtEnd runs hook as the last part of the command, unless the command fails. It is for a service
// that another's command calls, and that must see all the calls before it writes.
func (tx *Tx) AtEnd(hook func()) { tx.t.atEnd = append(tx.t.atEnd, hook) }

// AfterCommit runs hook once the transaction has been written to the state, unless the
// command is undone. A service uses it to update in-memory data that other goroutines read.
// Entries that are replayed after a crash run their hooks again.
func (tx *Tx) AfterCommit(hook func()) { tx.t.hooks = append(tx.t.hooks, hook) }

// OnUndo runs hook if the command is undone. Such hooks run in reverse order. They are for
// in-memory data that only Apply reads, such as a cache of the open transaction's changes.
func (tx *Tx) OnUndo(hook func()) { tx.t.undo = append(tx.t.undo, hook) }

// As returns another service's handle on the same command. The lease service uses it to
// store the references that other services attach, and to call those services when a lease
// ends.
func (tx *Tx) As(service ServiceID) *Tx { return tx.t.Tx(service) }

// Reconfigure makes target Raft's configuration, as part of this transaction. It may be called only
// to found a cluster, or by a command that was proposed with target as its [TaskRequest]'s
// Configuration.
func (tx *Tx) Reconfigure(target Configuration) error {
	if len(target.Voters) == 0 {
		return errors.New("a configuration needs a voter")
	}
	tx.t.target = &target
	return nil
}
