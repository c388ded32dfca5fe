package kvsvc

import (
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/transport/auth"
)

// A request needs permission for the keys and ranges that it names, in either branch, and for each key
// that it then finds in those ranges. This file has the former, and affects.go the latter. Only the
// actions of v0.1.0 are used, since a new one would pass every Authorize hook that lists what it refuses.

func commandAccess(c *wire.KVCommand) rsm.Access {
	switch c.GetKind() {
	case wire.KVCommand_KIND_TXN:
		return txnAccess(c.GetTxn())
	case wire.KVCommand_KIND_TRIM:
		if c.GetTrim().GetTime() != 0 {
			return rsm.Access{} // It is a step of the leader's trimmer, which no caller may send.
		}
		return rsm.Access{Action: auth.ChangeMembers}
	default:
		return rsm.Access{Action: auth.WriteKey, Key: string(c.GetKey())}
	}
}

// ReadAccess returns the permission for naming a range in a read or a watch.
func ReadAccess(keys *wire.KVRange) rsm.Access {
	if kvproto.IsSingle(keys) {
		return rsm.Access{Action: auth.ReadKey, Key: string(keys.GetStart())}
	}
	return rsm.Access{Action: auth.ReadPrefix, Key: string(kvproto.CommonPrefix(keys))}
}

// txnAccess returns the permissions for what a transaction names. The transaction has not been validated,
// so the list is cut short once it is longer than a valid one's can be.
func txnAccess(txn *wire.KVTxn) rsm.Access {
	var all []rsm.Access
	read := func(keys *wire.KVRange) {
		if keys != nil {
			all = append(all, ReadAccess(keys))
		}
	}
	for c := range kvproto.Conditions(txn) {
		read(c.GetKeys())
		if len(all) > kvproto.MaxTxnOps {
			break
		}
	}
	for op := range kvproto.Ops(txn) {
		writesOneKey := kvproto.IsSingle(op.GetKeys()) && !isRead(op)
		if writesOneKey {
			all = append(all, rsm.Access{Action: auth.WriteKey, Key: string(op.GetKeys().GetStart())})
		}
		// A delete of a range reads it, and needs WriteKey only for the keys that it finds.
		if !writesOneKey || op.GetPrevious() {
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
