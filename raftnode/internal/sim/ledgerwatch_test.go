package sim

import (
	"errors"
	"slices"

	"github.com/quorate/quorate/internal/machinewatch"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/lease/kv"
)

// watchLedger checks that a watch of the ledger's keys yields every entry once and in order, across
// interruptions. It starts from now, from a listing, or from any position.
func (c *caller) watchLedger() {
	if c.w.settings.Outside != "" || !c.protocolIsLatest() {
		return
	}
	prefix, model := pick(c.dice, "", "count"), &c.w.model
	c.watchUntil = c.w.now + c.upTo(3*timeout)
	var through *uint64
	switch n := len(model.ledger); {
	case c.oneIn(3):
		listing, err := machinewatch.List(c.ctx, c, prefix)
		if c.report(err, "list the ledger"); err != nil {
			return
		}
		if count := decodeCount(listing.Values["count"]); count != model.ledgerAt(listing.Position) || count < uint64(n) {
			c.w.violate(followsModel, "%s lists %d entries of the ledger at position %d", c.name, count, listing.Position)
		}
		through = &listing.Position
	case n > 0 && c.oneIn(2):
		through = new(model.ledger[c.IntN(n)] - uint64(c.IntN(2)))
	}
	var options []machinewatch.Option
	if through != nil {
		options = append(options, machinewatch.After(*through))
	}
	for u, err := range machinewatch.Watch(c.ctx, c, prefix, options) {
		if err != nil {
			c.report(err, "watch the ledger")
			if errors.Is(err, kv.ErrHistoryGone) && !model.retains && (through == nil || *through >= model.recordedAfter) {
				c.w.violate(historyIsKept, "the ledger's history began at position %d, and a watcher gets: %v", model.recordedAfter, err)
			}
			return
		}
		if through == nil {
			through = &u.Position
		}
		if !model.leadsTo(*through, u) {
			c.w.violate("a watch leaves no gap", "%s goes from position %d to %+v, and the ledger has entries at %v", c.name, *through, u, model.ledger)
		}
		if through = &u.Position; len(u.Events) > 0 {
			c.w.count(ledgerWatched)
		}
	}
}

// leadsTo reports whether u may be the update that follows a position.
func (m *model) leadsTo(after uint64, u machinewatch.Update) bool {
	if len(u.Events) == 0 {
		return after <= u.Position && m.ledgerAt(after) == m.ledgerAt(u.Position)
	}
	i := slices.IndexFunc(u.Events, func(e machinewatch.Event) bool { return e.Key == "count" })
	return after < u.Position && m.ledgerAt(after) == m.ledgerAt(u.Position-1) && slices.Contains(m.ledger, u.Position) &&
		i >= 0 && decodeCount(u.Events[i].Value) == m.ledgerAt(u.Position)
}

// storesLedgerChanges reports whether a replica's state has any of the ledger's history.
func (r *replica) storesLedgerChanges() bool {
	for range rsm.NewView(&r.directory.state, rsm.MachineHistory, 0).Prefix([]byte("h")) {
		return true
	}
	return false
}
