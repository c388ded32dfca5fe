package auth

import "github.com/quorate/quorate/internal/rsm"

// ErrDenied means that a server refused a request because of who made it. A
// write that is denied is not applied.
var ErrDenied = rsm.ErrDenied

// Request is something that a remote caller asks of a node.
//
// One call can cause several requests. Besides the call's own, there is one for each key or
// observer that the call could delete, keep alive or reveal. One refusal denies the whole call.
//
//   - Renewing, resuming or revoking a lease asks about all that is on it.
//   - A put on a lease asks about what others have put there, unless the caller owns the lease.
//   - Joining under an observer's name or UUID asks about all that is on that observer's lease, and
//     [Observe] for its old name if it is renamed.
//   - Leaving, or removing an observer, asks about the keys and the machine's references on its lease.
//   - A write or a proposal with a fence asks [ReadKey] for the fence's key.
//   - Listing a lease's keys asks [ReadPrefix] for each of them.
//   - A list or a watch asks ReadKey for each key in the answer. If that is refused, ReadPrefix is asked with
//     the key as the prefix, and either is enough.
//   - A transaction asks, for both its branches, [WriteKey] or ReadKey for each key that it names, and
//     ReadPrefix for the longest prefix that covers each range. It also asks ReadKey, or for a delete
//     WriteKey, for each key that is found in a range.
//
// Of what is on a lease, a key is asked as WriteKey, and an observer's name as Observe. The machine's
// references are asked as one [Propose] with no Body, unless the caller's own commands attached them or the
// lease is its own observer's. Nothing on an observer's lease is asked about when the observer renews it, or
// restarts as the same caller without FreshLease. The check takes time in proportion to the keys on the
// lease, on every replica, except for a put by the lease's owner.
//
// A lease's owner is the caller whose request granted it, or that last joined on it as an observer. The owner is
// never asked about what other remote callers have attached. If none of the owner's keys is on the lease, any
// other caller is also asked WriteKey for "quorate/lease/ID", a key that is never stored. That applies to a
// revocation, and to a put once the lease has 5,000 attachments, which is half the limit.
//
// A caller is a certificate's subject and name, so it stays the same through a renewal. All clients without
// TLS are one caller, and so are all calls made on a Node. Each caller has idempotency keys of its own, so none
// can get another's result or use up another's key. Under Authorize, a node's status as sent to a client does
// not describe the command of a slow or blocked apply.
type Request struct {
	// Caller is from the caller's verified certificate. It is zero for a caller that uses
	// plaintext, to a node without TLS or with Config.MixedTLS.
	Caller Identity
	Action Action
	// Key is the key of [ReadKey] and [WriteKey], and the prefix of [ReadPrefix]. For [Observe] it
	// is the observer's name, in the normalized form that membership.Name.Key returns.
	Key string
	// Body is the command of [Propose], or the query of [Query]. It must not be changed. Renewing
	// or ending a lease to which the user's state machine has attached a reference is authorized as
	// a [Propose] with a nil Body. Listing or watching a prefix that the machine has made watchable is
	// authorized as a [Query] with a nil Body, and with the prefix as Key.
	Body []byte
}

// Action is a kind of request. It is a string. Later releases may add more.
type Action = rsm.Action

// The actions that are open to every role.
const (
	// Connect is asking for a node's status, and following its list of
	// servers. A client can do nothing without it.
	Connect Action = "connect"
	// ReadMembers covers the roster, operations, dry runs and the policy.
	ReadMembers Action = "read membership"
	// Observe is joining as an observer, keeping its name, and leaving.
	Observe Action = "be an observer"
	// ReadLeases is looking leases up, and listing them. Listing the keys on a lease also needs
	// [ReadPrefix] for each of those keys.
	ReadLeases Action = "read leases"
	// WriteLeases is granting, renewing and revoking leases.
	WriteLeases Action = "write leases"
	// ReadKey is getting one key.
	ReadKey Action = "read a key"
	// ReadPrefix is listing or watching the keys under a prefix.
	ReadPrefix Action = "read a prefix"
	// WriteKey is putting or deleting one key.
	WriteKey Action = "write a key"
	// Propose is sending a command to the user's state machine.
	Propose Action = "propose a command"
	// Query is sending a query to the user's state machine, or reading the keys that it has made watchable.
	Query Action = "query the machine"
)

// The actions that are open to operators and peers.
const (
	// ChangeMembers is starting or cancelling an operation, setting the policy, trimming the
	// history or setting its retention, or raising the machine's version, which shuts older builds out.
	ChangeMembers Action = "change membership"
	// Transfer is moving the leadership.
	Transfer Action = "transfer leadership"
	// Backup is reading the whole state, or keys of the machine that it has not made watchable.
	Backup Action = "take a backup"
)

// Replicate covers all traffic between servers: probes, requests to join, the log and snapshots.
// It is open only to peers.
const Replicate Action = "speak as a server"

// Allows reports whether an action is open to the role.
func (r Role) Allows(action Action) bool {
	switch action {
	case Connect, ReadMembers, Observe, ReadLeases, WriteLeases, ReadKey, ReadPrefix, WriteKey, Propose, Query:
		return r == Client || r == Operator || r == Peer
	case ChangeMembers, Transfer, Backup:
		return r == Operator || r == Peer
	}
	return action == Replicate && r == Peer
}
