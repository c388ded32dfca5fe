package sim

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/raftnode/internal/outside"
)

const outsideState = "outside state has each command once"

// form returns where the ledger keeps its state.
func (s settings) form() outside.Form {
	return map[string]outside.Form{"memory": outside.InMemory, "database": outside.InDatabase}[s.Outside]
}

// row is what the outside ledger stores for a command that it did not reject.
type row struct {
	Position uint64
	Once     string
}

// rows is the state of the outside ledger. Rows are only appended, so a copy of it is a snapshot.
type rows []row

func (r rows) position() uint64 {
	if len(r) == 0 {
		return 0
	}
	return r[len(r)-1].Position
}

// database is a model of a program's own database. It is apart from the data directory, and so
// outlasts that. The end of a process takes it back to some command since its last sync.
type database struct {
	rows   rows
	synced int
}

func (d *database) loseUnsynced(dice dice) {
	n := len(d.rows)
	d.synced = pick(dice, d.synced, n, n, d.synced+dice.IntN(n-d.synced+1))
	d.rows = slices.Clip(d.rows[:d.synced])
}

// outsideLedger is the [ledger] with its state outside the library, under the real keeper.
type outsideLedger struct {
	*ledger
	*database
	keeper *outside.Keeper
}

var errHookFailed = errors.New("the simulator has made a hook fail")

func newOutsideLedger(inside *ledger) *outsideLedger {
	p := inside.process
	l := &outsideLedger{ledger: inside, database: &database{}}
	form := p.w.settings.form()
	if form == outside.InDatabase {
		l.database = &p.host.database
	}
	l.keeper = outside.New(outside.Config{Form: form, Machine: ledgerMachine{l}, Commands: cmp.Or(p.w.settings.KeepCommands, 1<<20), Bytes: 1 << 30, Logger: p.log})
	return l
}

// ledgerMachine is the program's side of an outside ledger. It is an [outside.Machine].
type ledgerMachine struct{ *outsideLedger }

func (l ledgerMachine) Snapshot() (outside.Snapshot, error) {
	if l.fails() {
		return nil, errHookFailed
	}
	return ledgerSnapshot{l.rows, l.fails()}, nil
}

// fails reports whether a hook should fail. The first snapshot may not, since that would stop the node.
func (l *outsideLedger) fails() bool {
	p := l.process
	return !p.w.ending && len(l.rows) > 0 && p.host.dice.oneIn(p.w.settings.HookFailures)
}

func (l *outsideLedger) Apply(tx *rsm.Tx, command []byte) ([]byte, error) {
	result, err := l.keeper.Apply(tx, command)
	if string(command) == "bulk" && l.keeper.Form == outside.InMemory { // The library's state grows instead.
		tx.Set([]byte("bulk"), bulk)
		tx.Delete([]byte("bulk"))
	}
	return result, err
}

func (l ledgerMachine) Apply(c outside.Command) ([]byte, error) {
	p, next := l.process, row{Position: c.Position}
	if c.Position <= l.rows.position() {
		p.w.violate(outsideState, "the ledger on %v is at position %d, and is given the command at %d", p.host, l.rows.position(), c.Position)
	}
	if logged := p.w.commands.positions[c.Position-1]; c.Time != logged.time || c.Index != logged.entry.GetIndex() || c.Version != 1 {
		p.w.violate(outsideState, "the ledger on %v is given the command at position %d with another stamp: %+v", p.host, c.Position, c)
	}
	if c.Position <= rsm.NewView(&p.host.directory.state, rsm.Core, 0).Cursor().GetPosition() {
		p.w.count(journalReplayed)
	}
	switch verb, argument, _ := strings.Cut(string(c.Data), " "); verb {
	case "refuse":
		return nil, rsm.Reject(errAsAsked)
	case "once":
		if next.Once = argument; slices.ContainsFunc(l.rows, func(r row) bool { return r.Once == argument }) {
			return nil, rsm.Reject(errAsAsked)
		}
	}
	l.rows = append(l.rows, next)
	return encodeCount(uint64(len(l.rows))), nil
}

func (l ledgerMachine) Sync() (uint64, error) {
	l.synced = len(l.rows)
	return l.rows.position(), nil
}

type ledgerSnapshot struct {
	rows  rows
	fails bool
}

func (s ledgerSnapshot) Persist(_ context.Context, w io.Writer) error {
	if s.fails {
		_, _ = w.Write([]byte("["))
		return errHookFailed
	}
	return json.NewEncoder(w).Encode(s.rows)
}

// Restore is neither atomic nor durable. If it fails, it leaves a database that has a plausible
// position and lacks its other rows.
func (l ledgerMachine) Restore(from io.Reader) error {
	p := l.process
	var restored rows
	if err := json.NewDecoder(from).Decode(&restored); err != nil {
		return err
	}
	running := p.replica != nil
	if running && l.keeper.Form == outside.InMemory && restored.position() < l.rows.position() && p.replica.position() > 0 {
		p.w.violate(outsideState, "the ledger on %v goes back from position %d to %d while it can be read", p.host, l.rows.position(), restored.position())
	}
	if l.rows, l.synced = restored, 0; running && l.fails() {
		l.rows, l.synced = l.rows[len(l.rows)-1:], 1
		p.w.count(restoreInterrupted)
		return errHookFailed
	}
	return nil
}

func (*outsideLedger) Load(*rsm.View) error { return nil }

// Query counts the rows as of the view, since a database may be ahead of it.
func (l *outsideLedger) Query(view *rsm.View, _ []byte) ([]byte, error) {
	position := view.Cursor().GetPosition()
	n, _ := slices.BinarySearchFunc(l.rows, position+1, func(r row, position uint64) int { return cmp.Compare(r.Position, position) })
	if n < len(l.rows) {
		l.process.w.count(databaseAhead)
	}
	return encodeCount(uint64(n)), nil
}

// repeatLater proposes a command again under its idempotency key, perhaps after a crash has lost its result.
func (c *caller) repeatLater(body string) {
	command := rsm.Command{Service: rsm.Machine, Body: []byte(body), Key: c.w.commands.newKey()}
	c.w.commands.newCall(command)
	for n := 0; n < 4 && !c.finishing(); n++ {
		if h := c.w.anyHost(c.dice, func(h *host) bool { return h.starts > 1 && h.replica() != nil }); h != nil {
			c.server, c.sticky = h, true
		}
		_, err := c.Propose(c.ctx, command)
		c.report(err, "propose %q under %s", body, command.Key)
		c.sleep(c.upTo(timeout))
	}
}

// outsideStore is the [outside.Store] on a model of the state.
type outsideStore struct{ *state }

func (s outsideStore) Update(write func(rsm.Writer) error) error {
	s.unflushed = append(s.unflushed, undo{applied: s.applied})
	return write(s.state)
}

func (s outsideStore) Flush() error {
	s.flush()
	return nil
}

func (s outsideStore) Prepare(records outside.Records) (outside.Prepared, error) {
	p := prepared{state: s.state}
	err := records(func(key, value []byte) bool {
		p.items = append(p.items, item{key, value})
		return true
	})
	return p, err
}

type prepared struct {
	state *state
	items []item
}

// Add is durable at once, and the commits before it are not.
func (p prepared) Add() error {
	for _, i := range p.items {
		p.state.replace(i)
	}
	return nil
}

func (prepared) Discard() {}

// trimJournal lets the keeper trim its journal. An image takes some time to reach the disk, and a
// snapshot from the leader abandons it.
func (r *replica) trimJournal() {
	keeper := r.process.keeper
	if keeper == nil {
		return
	}
	image, err := keeper.Trim()
	if r.w.must(err); image == nil {
		return
	}
	r.image = image
	r.host.onDisk(&r.owner, func() {
		if r.image == image {
			r.w.must(keeper.Saved(outsideStore{&r.directory.state}.Prepare(image.Records(context.Background()))))
			r.w.count(imageSaved)
			r.w.trigger(truncatesTheLog, r.host)
		}
	})
}

// export returns the state to send to another seat.
func (r *replica) export() (state, error) {
	whole, keeper := r.directory.state.snapshot(), r.process.keeper
	if keeper == nil || keeper.Form != outside.InDatabase {
		return whole, nil
	}
	image, err, fatal := keeper.Export()
	if r.w.must(fatal); err != nil {
		return whole, err
	}
	first, _ := whole.find([]byte{byte(rsm.Outside)})
	whole.items = whole.items[:first]
	err = image.Records(context.Background())(func(key, value []byte) bool {
		whole.items = append(whole.items, item{key, value})
		return true
	})
	return whole, err
}

// sharedSum returns a hash of the part of the state that must be equal on all replicas.
func (s *state) sharedSum(form outside.Form) (sum uint64) {
	if form == outside.InLibrary {
		return s.sum
	}
	for _, i := range s.items {
		if part, shared := outside.Shared(form, i.key, i.value); shared {
			sum += item{i.key, part}.hash()
		}
	}
	return sum
}
