package transport

import (
	"cmp"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/internal/wire/rpc"
	"github.com/quorate/quorate/transport/auth"
)

// classify says what a call asks for. Whatever this file does not list gets no
// action, and is refused to every role: a new kind is closed until it is added.
func classify(method string, message any) auth.Request {
	write, _ := message.(*wire.ProposeRequest)
	read, _ := message.(*wire.ReadRequest)
	switch method {
	case rpc.Peer_Stream_FullMethodName, rpc.Peer_Snapshot_FullMethodName, rpc.Peer_Probe_FullMethodName, rpc.Peer_Join_FullMethodName:
		return auth.Request{Action: auth.Replicate}
	case rpc.Calls_Status_FullMethodName, rpc.Calls_Follow_FullMethodName:
		return auth.Request{Action: auth.Connect}
	case rpc.Calls_Transfer_FullMethodName:
		return auth.Request{Action: auth.Transfer}
	case rpc.Calls_Backup_FullMethodName:
		return auth.Request{Action: auth.Backup}
	case rpc.Calls_Propose_FullMethodName:
		return classifyCommand(rsm.ServiceOf(write.GetCommand().GetService()), write.GetCommand().GetBody())
	case rpc.Calls_Query_FullMethodName:
		return classifyQuery(rsm.ServiceOf(read.GetService()), read.GetBody())
	case rpc.Calls_Watch_FullMethodName:
		return classifyWatch(rsm.ServiceOf(read.GetService()), read.GetBody())
	}
	return auth.Request{}
}

// decoded returns body as a message, or nil, which is of no kind.
func decoded[M any, P interface {
	*M
	proto.Message
}](body []byte) P {
	if m := P(new(M)); proto.Unmarshal(body, m) == nil {
		return m
	}
	return nil
}

func classifyCommand(service rsm.ServiceID, body []byte) auth.Request {
	switch service {
	case rsm.Membership:
		switch kind := decoded[wire.MembershipCommand](body).GetKind().(type) {
		case *wire.MembershipCommand_Request, *wire.MembershipCommand_Cancel, *wire.MembershipCommand_Policy, *wire.MembershipCommand_PolicySwap:
			return auth.Request{Action: auth.ChangeMembers}
		case *wire.MembershipCommand_Observer:
			c := kind.Observer
			process := cmp.Or(c.GetReply().GetProcess(), c.GetRelease(), c.GetLeave(), c.GetRenew())
			return auth.Request{Action: auth.Observe, Key: cmp.Or(c.GetJoin().GetClaim().GetNameKey(), process.GetNameKey())}
		}
	case rsm.Leases:
		switch decoded[wire.LeaseCommand](body).GetKind() {
		case wire.LeaseCommand_KIND_GRANT, wire.LeaseCommand_KIND_RENEW, wire.LeaseCommand_KIND_REVOKE:
			return auth.Request{Action: auth.WriteLeases}
		}
	case rsm.KV:
		switch c := decoded[wire.KVCommand](body); c.GetKind() {
		case wire.KVCommand_KIND_PUT, wire.KVCommand_KIND_DELETE:
			return auth.Request{Action: auth.WriteKey, Key: string(c.GetKey())}
		}
	case rsm.Machine:
		return auth.Request{Action: auth.Propose, Body: body}
	}
	return auth.Request{}
}

func classifyQuery(service rsm.ServiceID, body []byte) auth.Request {
	switch service {
	case rsm.Membership:
		switch decoded[wire.MembershipQuery](body).GetKind().(type) {
		case *wire.MembershipQuery_Roster, *wire.MembershipQuery_EveryoneAfter, *wire.MembershipQuery_Operation, *wire.MembershipQuery_OperationsAfter,
			*wire.MembershipQuery_DryRun, *wire.MembershipQuery_Policy, *wire.MembershipQuery_CanStop, *wire.MembershipQuery_Voter:
			return auth.Request{Action: auth.ReadMembers}
		}
	case rsm.Leases:
		switch decoded[wire.LeaseQuery](body).GetKind() {
		case wire.LeaseQuery_KIND_LOOKUP, wire.LeaseQuery_KIND_LIST:
			return auth.Request{Action: auth.ReadLeases}
		}
	case rsm.KV:
		switch q := decoded[wire.KVQuery](body); q.GetKind() {
		case wire.KVQuery_KIND_GET:
			return auth.Request{Action: auth.ReadKey, Key: string(q.GetKey())}
		case wire.KVQuery_KIND_LIST:
			return auth.Request{Action: auth.ReadPrefix, Key: string(q.GetKey())}
		case wire.KVQuery_KIND_LEASED:
			// Each key of the answer is authorized by itself: see queryLeased.
			return auth.Request{Action: auth.Connect}
		}
	case rsm.Machine:
		return auth.Request{Action: auth.Query, Body: body}
	}
	return auth.Request{}
}

func classifyWatch(service rsm.ServiceID, body []byte) auth.Request {
	switch service {
	case rsm.Membership:
		switch kind := decoded[wire.MembershipWatch](body).GetKind().(type) {
		case *wire.MembershipWatch_Operation, *wire.MembershipWatch_Roster:
			return auth.Request{Action: auth.ReadMembers}
		case *wire.MembershipWatch_Observer:
			return auth.Request{Action: auth.Observe, Key: kind.Observer.GetNameKey()}
		}
	case rsm.KV:
		if w := decoded[wire.KVWatch](body); w != nil {
			return auth.Request{Action: auth.ReadPrefix, Key: string(w.GetPrefix())}
		}
	}
	return auth.Request{}
}
