package rsm

import (
	"context"
	"iter"

	"github.com/quorate/quorate/internal/quota"
	"github.com/quorate/quorate/internal/wire"
)

// Limits on any command or query, whatever its service.
const (
	MaxCommandBytes        = 4 << 20
	MaxAnswerBytes         = 4 << 20
	MaxResultBytes         = 1 << 20
	MaxIdempotencyKeyBytes = 256
)

// MaxTagBytes limits the keys and values of one member's tags, in total.
const MaxTagBytes = 4 << 10

// Conn connects a Manager to its service, on this node or across the network. Its methods
// are safe for concurrent use, and wait for a leader until their context ends.
type Conn interface {
	// Propose commits a command, at most once, and returns its result. Every error matches
	// either [ErrNotApplied] or [ErrOutcomeUnknown].
	Propose(ctx context.Context, command Command) ([]byte, error)

	// Query runs the service's Query. Unless the query is stale, it first waits until every
	// write that was acknowledged before the call has been applied.
	Query(ctx context.Context, query Query) ([]byte, error)

	// Watch runs the service's Watch and yields what it sends. An error is the last thing
	// yielded. After [ErrInterrupted] the caller may start a new watch at once, resuming
	// from its last event.
	Watch(ctx context.Context, watch Watch) iter.Seq2[[]byte, error]

	// Transfer requests a leadership transfer, and returns once the given voter is the
	// leader.
	Transfer(ctx context.Context, to Seat) error
}

// Command is a write.
type Command struct {
	Service ServiceID
	Body    []byte

	// Repeatable says that applying the command twice does no harm, so it
	// may be sent again when its outcome is unknown, and needs no Key.
	//
	// Renewals are repeatable, and few other commands are. So such a command does not queue
	// for memory behind the others.
	Repeatable bool

	// Urgent says that the command must not wait long on one server, as a lease's renewal must not.
	// A remote client then moves to another server if the one that it is using is slow to answer.
	Urgent bool

	// Key is an idempotency key: the command is applied once however often it is sent, and
	// a repeat gets the stored result. A remote client generates one if the caller gave
	// none.
	Key string
	// KeyTime, if not zero, is a cluster time no later than the first attempt to send this command.
	// The cluster keeps the result for an idempotency key only for a while. If it may have
	// discarded results as old as KeyTime, a repeat fails with [ErrOutcomeUnknown] instead of being
	// applied again. KeyTime must be set on a command with a Key that is sent more than once.
	KeyTime Time

	// Client names the remote caller. The serving node fills it in.
	Client string

	// Guard, if set, has conditions that must still hold when the command is applied, such as that
	// it affects only what was authorized. See [CheckGuard].
	Guard *wire.Guard

	// The serving node sets these for a remote caller. Allow authorizes the command itself.
	// Permit authorizes one [Reference] that the command affects indirectly, and is set
	// only on a node with an Authorize hook.
	Allow  func(Inspection) error
	Permit func(Reference) error

	// Results, if set, is the account in which the command waits for the memory of its result, before it is
	// proposed.
	Results *quota.Account
}

// Query is a read.
type Query struct {
	Service ServiceID
	Body    []byte
	// Stale answers from whatever the node has applied. It needs no quorum.
	Stale bool
	// AtLeast is the position of a command that the node must have applied before it
	// answers.
	AtLeast uint64
	// Turn, if set, is awaited before the answer is built.
	Turn *quota.Turn
}

// Watch is a request for a stream.
type Watch struct {
	Service ServiceID
	Body    []byte
	// Anywhere lets a node that has lost its seat forward the request to a member. A caller
	// that removes its own node can then still learn the outcome.
	Anywhere bool
	// Turn, if set, is awaited before a message is built. Whoever set it ends it at each message.
	Turn *quota.Turn
}

// Stream calls a service's Watch, and adapts it to the iterator that [Conn.Watch] returns.
func Stream(ctx context.Context, service Service, read ReadState, watch Watch) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		watcher, ok := service.(Watcher)
		if !ok {
			yield(nil, Errorf(ErrInvalid, "this service has nothing to watch"))
			return
		}
		reading := true
		err := watcher.Watch(ctx, watch.Body, read, watch.Turn, func(event []byte) error {
			if reading = reading && yield(event, nil); !reading {
				return context.Canceled
			}
			return nil
		})
		if err != nil && reading {
			if ctx.Err() != nil {
				err = context.Cause(ctx)
			}
			yield(nil, err)
		}
	}
}
