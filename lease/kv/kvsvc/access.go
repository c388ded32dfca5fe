package kvsvc

import (
	"iter"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/transport/auth"
)

// A request needs permission for the keys and ranges that it names, in either branch, and for each key
// that it then finds in those ranges. Only the actions of v0.1.0 are used, since a new one would pass
// every Authorize hook that lists what it refuses.

func commandAccess(c *wire.KVCommand) rsm.Access {
	switch {
	case c.GetKind() == wire.KVCommand_KIND_TXN:
		return txnAccess(c.GetTxn())
	case c.GetKind() != wire.KVCommand_KIND_TRIM:
		return rsm.Access{Action: auth.WriteKey, Key: string(c.GetKey())}
	case c.GetTrim().GetTime() == 0:
		return rsm.Access{Action: auth.ChangeMembers} // It is an operator's.
	}
	return rsm.Access{}
}

func txnAccess(txn *wire.KVTxn) rsm.Access {
	var all []rsm.Access
	read := func(keys *wire.KVRange) {
		if kvproto.IsSingle(keys) {
			all = append(all, rsm.Access{Action: auth.ReadKey, Key: string(keys.GetStart())})
		} else if keys != nil {
			all = append(all, rsm.Access{Action: auth.ReadPrefix, Key: string(kvproto.CommonPrefix(keys))})
		}
	}
	for c := range kvproto.Conditions(txn) {
		if read(c.GetKeys()); len(all) > kvproto.MaxTxnOps { // It will be refused.
			break
		}
	}
	for op := range kvproto.Ops(txn) {
		single := kvproto.IsSingle(op.GetKeys())
		if single && !isRead(op) {
			all = append(all, rsm.Access{Action: auth.WriteKey, Key: string(op.GetKeys().GetStart())})
		}
		if !single || isRead(op) || op.GetPrevious() {
			read(op.GetKeys())
		}
		if len(all) > 2*kvproto.MaxTxnOps {
			break
		}
	}
	if len(all) == 0 {
		return rsm.Access{Action: auth.Connect}
	}
	return rsm.Access{Action: all[0].Action, Key: all[0].Key, Also: all[1:]}
}

// QueryAccess implements [rsm.Service].
func (*Service) QueryAccess(query []byte) rsm.Access {
	var q wire.KVQuery
	if proto.Unmarshal(query, &q) != nil {
		return rsm.Access{}
	}
	switch q.GetKind() {
	case wire.KVQuery_KIND_GET:
		return rsm.Access{Action: auth.ReadKey, Key: string(q.GetKey())}
	case wire.KVQuery_KIND_LIST:
		return rsm.Access{Action: auth.ReadPrefix, Key: string(q.GetKey())}
	case wire.KVQuery_KIND_TXN:
		return txnAccess(q.GetTxn())
	case wire.KVQuery_KIND_HISTORY, wire.KVQuery_KIND_LEASED: // Each key of the latter's answer is authorized separately.
		return rsm.Access{Action: auth.Connect}
	default:
		return rsm.Access{}
	}
}

// WatchAccess implements [rsm.Watcher].
func (*Service) WatchAccess(request []byte) rsm.Access {
	var w wire.KVWatch
	if proto.Unmarshal(request, &w) != nil {
		return rsm.Access{}
	}
	return rsm.Access{Action: auth.ReadPrefix, Key: string(w.GetPrefix())}
}

// Affects implements [rsm.Affecter]. For a put that attaches its key to a lease, it yields the
// references on that lease for which the caller needs permission. For a transaction it also yields the
// keys that are found in its ranges.
func (s *Service) Affects(view *rsm.View, command, caller []byte) iter.Seq[rsm.Reference] {
	var c wire.KVCommand
	var all []rsm.Reference
	switch {
	case decodeCommand(command, &c) != nil || kvproto.ValidateCommand(&c) != nil:
	case c.GetLease() != 0:
		return s.leases.AffectedByPut(view, lease.ID(c.GetLease()), caller)
	case c.GetTxn() != nil:
		all, _ = s.affectedByTxn(view, c.GetTxn(), caller) // Apply rejects the transaction with the error.
	}
	return slices.Values(all)
}

// affectedByTxn returns what a transaction affects without naming it, or an error and nothing.
func (s *Service) affectedByTxn(view *rsm.View, txn *wire.KVTxn, caller []byte) (all []rsm.Reference, err error) {
	named := map[string]bool{}
	for c := range kvproto.Conditions(txn) {
		if kvproto.IsSingle(c.GetKeys()) {
			named[string(c.GetKeys().GetStart())] = true
		}
	}
	read := func(key []byte) {
		if !named[string(key)] {
			all = append(all, rsm.Reference{Service: rsm.KV, Name: string(key), Read: true})
		}
	}
	p, leases := plan{scanner: scanner{view: view}, compared: read}, map[uint64]bool{0: true}
	err = p.decide(txn)
	for i := 0; err == nil && i < len(p.steps); i++ {
		switch step := p.steps[i]; {
		case step.op.GetKind() == wire.KVOp_KIND_PUT && !leases[step.op.GetLease()]:
			leases[step.op.GetLease()] = true
			if all = slices.AppendSeq(all, s.leases.AffectedByPut(view, lease.ID(step.op.GetLease()), caller)); len(all) > kvproto.MaxScannedKeys {
				err = errScansTooMuch
			}
		case kvproto.IsSingle(step.op.GetKeys()):
		case isRead(step.op):
			err = p.couldRead(step.op, read)
		default:
			for _, doomed := range step.doomed {
				if all = append(all, rsm.Reference{Service: rsm.KV, Name: string(doomed.key)}); step.op.GetPrevious() {
					read(doomed.key)
				}
			}
		}
	}
	if err != nil {
		return nil, err
	}
	return all, nil
}

// couldRead visits the keys that a range or a count may find, whichever of the plan's deletes come
// before it. The keys that the plan puts are the caller's own.
func (p *plan) couldRead(op *wire.KVOp, visit func(key []byte)) error {
	m, err := momentAt(p.view, op.GetRevision())
	if err != nil {
		return err
	}
	kept := 0
	return p.each(m, op.GetKeys(), op.GetReverse(), func(key, _ []byte) bool {
		if visit(key); !p.deleted[string(key)] {
			kept++
		}
		return op.GetKind() == wire.KVOp_KIND_COUNT || kept != int(op.GetLimit()) || op.GetLimit() == 0
	})
}
