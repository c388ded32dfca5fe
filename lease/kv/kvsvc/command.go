package kvsvc

import (
	"fmt"
	"iter"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/transport/auth"
)

// decodeCommand decodes body into c. It fails on a kind or a field that this build does not know.
func decodeCommand(body []byte, c *wire.KVCommand) error {
	c.Reset()
	if err := rsm.Decode(body, "kv command", c); err != nil {
		return err
	}
	known := c.GetKind() == wire.KVCommand_KIND_PUT || c.GetKind() == wire.KVCommand_KIND_DELETE
	if fence := c.GetFence(); !known || fence != nil && len(fence.ProtoReflect().GetUnknown()) > 0 {
		return rsm.UnknownForm("kv command")
	}
	return nil
}

// Inspect refuses a command that is malformed or past a limit.
func (*Service) Inspect(command []byte) (rsm.Inspection, error) {
	var c wire.KVCommand
	if err := decodeCommand(command, &c); err != nil {
		return rsm.Inspection{}, err
	}
	key := string(c.GetKey())
	return rsm.Inspection{Access: rsm.Access{Action: auth.WriteKey, Key: key}, Reveals: c.GetFence().GetKey(), Describe: func() string {
		if c.GetKind() == wire.KVCommand_KIND_DELETE {
			return "delete " + kvproto.Quote(key)
		}
		return fmt.Sprintf("put %s (%d bytes)", kvproto.Quote(key), len(c.GetValue()))
	}}, kvproto.ValidateCommand(&c)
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
	case wire.KVQuery_KIND_LEASED:
		return rsm.Access{Action: auth.Connect} // Each key of the answer is authorized separately.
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
// references on that lease for which the caller needs permission. For any other command it yields
// nothing.
func (s *Service) Affects(view *rsm.View, command, caller []byte) iter.Seq[rsm.Reference] {
	var c wire.KVCommand
	if decodeCommand(command, &c) != nil || c.GetLease() == 0 {
		return func(func(rsm.Reference) bool) {}
	}
	return s.leases.AffectedByPut(view, lease.ID(c.GetLease()), caller)
}
