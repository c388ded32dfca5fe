package sim

import (
	"encoding/binary"
	"strings"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/leasesvc"
	"github.com/quorate/quorate/raftnode/internal/machine"
)

// ledger is a user's machine, which counts its commands and the ends of the leases that it is
// attached to. It runs on the real transactions of package machine.
type ledger struct {
	rsm.Service
	process *process
	runner  *machine.Runner
	// cached mirrors the count in the state. Load and the hooks keep it.
	cached uint64
}

var errAsAsked = &rsm.Rejection{Code: "as-asked"}

func encodeCount(n uint64) []byte { return binary.AppendUvarint(nil, n) }

func decodeCount(encoded []byte) uint64 {
	n, _ := binary.Uvarint(encoded)
	return n
}

func newLedger(p *process, leases *leasesvc.Service) *ledger {
	l := &ledger{process: p}
	l.runner = machine.NewRunner(leases, func(tx *machine.Tx, _ lease.ID, _ string) error {
		l.add(tx)
		return nil
	})
	return l
}

func (l *ledger) add(tx *machine.Tx) []byte {
	stored, _ := tx.Get("count")
	count := decodeCount(stored) + 1
	tx.Set("count", encodeCount(count))
	tx.Set("last", binary.AppendUvarint(encodeCount(tx.Position()), uint64(tx.Time())))
	tx.AfterCommit(func() {
		if l.cached++; l.cached != count {
			l.process.w.violate(followsModel, "the hook of the ledger's entry %d runs on %v in place of that of %d", count, l.process.host, l.cached)
		}
	})
	return encodeCount(count)
}

// bulk is enough to make the applier store an entry in parts.
var bulk = make([]byte, 16<<20)

func (l *ledger) Apply(tx *rsm.Tx, command []byte) ([]byte, error) {
	verb, argument, _ := strings.Cut(string(command), " ")
	if verb == "bulk" { // The value is deleted again, so it counts towards the size and is never copied.
		tx.Set([]byte("bulk"), bulk)
		tx.Delete([]byte("bulk"))
	}
	return l.runner.Apply(tx, func(tx *machine.Tx) ([]byte, error) {
		result := l.add(tx) // A rejection must undo this.
		switch verb {
		case "refuse":
			return nil, errAsAsked
		case "once":
			if _, found := tx.Get(argument); found {
				return nil, errAsAsked
			}
			tx.Set(argument, nil)
		case "attach":
			id, _ := lease.ParseID(argument)
			return result, tx.Attach(id, "ledger")
		}
		return result, nil
	})
}

func (*ledger) Inspect([]byte) (rsm.Inspection, error) { return rsm.Inspection{}, nil }

func (l *ledger) Load(view *rsm.View) error {
	stored, _ := view.Get([]byte("count"))
	l.cached = decodeCount(stored)
	return nil
}

func (l *ledger) Query(view *rsm.View, _ []byte) ([]byte, error) {
	stored, _ := view.Get([]byte("count"))
	if decodeCount(stored) != l.cached {
		l.process.w.violate(followsModel, "the ledger on %v has %d entries, and its hooks have counted %d", l.process.host, decodeCount(stored), l.cached)
	}
	return stored, nil
}

// Lead keeps the cluster clock running, as package raftnode does for any machine.
func (l *ledger) Lead(rsm.Leadership) []rsm.Task {
	if l.process.w.settings.Idle {
		return nil
	}
	return []rsm.Task{l}
}

func (*ledger) Step(rsm.Moment, rsm.TaskEvent) (rsm.TaskEffects, error) {
	return rsm.TaskEffects{ClockDue: rsm.Never}, nil
}

func (c *caller) tellLedger(command string) {
	_, err := c.Propose(c.ctx, rsm.MachineCommand([]byte(command), nil))
	c.report(err, "propose %q", command)
}

func (c *caller) addToLedger() {
	if command := pick(c.dice, "add", "add", "add", "refuse"); c.w.settings.Outside == "database" && c.w.settings.KeepKeys == 0 {
		c.repeatLater(command)
	} else {
		c.tellLedger(command)
	}
}

// addOnce proposes a command that is safe to repeat with no idempotency key, since a repeat is rejected.
func (c *caller) addOnce() {
	_, err := c.Propose(c.ctx, rsm.Command{Service: rsm.Machine, Body: []byte("once " + c.name), Repeatable: true})
	c.report(err, "propose once")
}

// addBulk proposes several commands at once, so that they may share an entry.
func (c *caller) addBulk() {
	c.sticky = true
	for range 3 {
		c.fork(func(c *caller) { c.tellLedger(pick(c.dice, "add", "bulk")) })
	}
}

// addAsLeader proposes a command for one term only, as a machine's Lead does.
func (c *caller) addAsLeader() {
	if h := c.w.anyHost(c.dice, func(h *host) bool { return h.replica() != nil && h.replica().status.Period != 0 }); h != nil {
		r := h.replica()
		_, err := c.attempt(r, c.w.commands.newCall(rsm.MachineCommand([]byte("add"), nil)), r.status.Term)
		c.report(err, "propose as the leader")
	}
}

func (c *caller) readLedger() {
	answer, err := c.Query(c.ctx, rsm.MachineQuery(nil, nil))
	if c.report(err, "query"); err == nil && decodeCount(answer) != c.w.model.ledgerAt(c.readAt) {
		c.w.violate(followsModel, "%s finds %d entries in the ledger at position %d", c.name, decodeCount(answer), c.readAt)
	}
}
