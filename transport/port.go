package transport

import (
	"context"
	"errors"
	"iter"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/mixedtls"
	"github.com/quorate/quorate/internal/quota"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/transport/auth"
)

// maxPortBytes is a [Port]'s maxServerBytes. It is larger because its callers do not retry a refused write.
const maxPortBytes = 512 << 20

// Port accepts the callers of a protocol that is translated to this one. They are authenticated, authorized
// and limited by the same code as the clients of a [Server].
type Port struct {
	listener closingListener
	handlers handlers
}

// NewPort returns a port that owns listener.
func NewPort(listener net.Listener, host Host, access Access) *Port {
	h := newHandlers(host, access, maxPortBytes)
	return &Port{newClosingListener(listener, h.access), h}
}

// Accept returns the next connection, which is to be given to [Port.Admit].
func (p *Port) Accept() (net.Conn, error) { return p.listener.Accept() }

// Close frees the port, and closes every connection.
func (p *Port) Close() error { return p.listener.Close() }

// Admit makes the TLS handshake, if the node has TLS, offering protocols by ALPN. It returns the connection to
// use from then on, and who is at its other end. Name is what the log calls a caller that has no certificate.
// If Admit fails, it closes the socket.
func (p *Port) Admit(socket net.Conn, name string, protocols ...string) (net.Conn, *Caller, error) {
	state, _ := socket.RemoteAddr().(*connState)
	conn, err := socket, state.socket.Shortage
	if err == nil && p.handlers.access.TLS != nil {
		_ = socket.SetDeadline(time.Now().Add(handshakeTimeout))
		conn, _, err = serverTLS{authorizer: p.handlers.access, protocols: protocols}.ServerHandshake(socket)
		_ = socket.SetDeadline(time.Time{})
	}
	if err != nil {
		_ = socket.Close()
		return nil, nil, err
	}
	return conn, &Caller{p.handlers, state, &peer.Peer{Addr: state}, name}, nil
}

// Caller is the [rsm.Conn] of one connection to a [Port]. Whatever its caller may not do fails with an error
// that matches [auth.ErrDenied].
type Caller struct {
	handlers handlers
	state    *connState
	peer     *peer.Peer
	name     string
}

// enter returns the context in which the handlers find the caller.
func (c *Caller) enter(ctx context.Context) context.Context {
	ctx = peer.NewContext(ctx, c.peer)
	c.handlers.access.Plaintext.note(ctx, mixedtls.Client, c.name)
	return ctx
}

// noted marks a denial as one, and logs that a call was refused for overload.
func (c *Caller) noted(err error) error {
	if asDenial(err) != nil {
		return rsm.Mark(err, auth.ErrDenied)
	}
	if errors.Is(err, rsm.ErrOverloaded) {
		c.handlers.access.refusals.note("overloaded; a client must try again", c.state, err)
	}
	return err
}

// HasCertificate reports whether the caller uses TLS.
func (c *Caller) HasCertificate() bool { return c.state.caller.Certificate != nil }

// Check returns an error unless the caller may take an action.
func (c *Caller) Check(ctx context.Context, action auth.Action) error {
	return c.CheckAccess(ctx, rsm.Access{Action: action})
}

// CheckAccess is like [Caller.Check], for an action that may name a key.
func (c *Caller) CheckAccess(ctx context.Context, access rsm.Access) error {
	return c.noted(c.handlers.access.check(c.enter(ctx), access, nil))
}

// CheckEvent returns an error unless the caller may be told of a change to key, in a range that it may watch.
func (c *Caller) CheckEvent(ctx context.Context, key []byte) error {
	if c.handlers.access.Authorize == nil {
		return nil
	}
	return c.CheckAccess(ctx, rsm.Access{Action: auth.ReadKey, Key: string(key)})
}

// EventsTurn returns a turn at the memory for the caller's watches.
func (c *Caller) EventsTurn() *quota.Turn { return &quota.Turn{Account: c.state.events.account} }

// Propose implements [rsm.Conn].
func (c *Caller) Propose(ctx context.Context, command rsm.Command) ([]byte, error) {
	command.Client = c.name
	result, err := c.handlers.propose(c.enter(ctx), command)
	return result, c.noted(err)
}

// Query implements [rsm.Conn].
func (c *Caller) Query(ctx context.Context, query rsm.Query) ([]byte, error) {
	ctx = c.enter(ctx)
	if err := c.handlers.checkQuery(ctx, query); err != nil {
		return nil, c.noted(err)
	}
	query.Turn = &quota.Turn{Account: c.state.reads.account}
	defer query.Turn.End()
	result, err := c.handlers.query(ctx, query)
	return result, c.noted(err)
}

// Watch implements [rsm.Conn]. A message counts against the connection until the loop's body returns.
func (c *Caller) Watch(ctx context.Context, watch rsm.Watch) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		ctx, watch := c.enter(ctx), watch
		if err := c.handlers.checkWatch(ctx, watch.Service, watch.Body); err != nil {
			yield(nil, c.noted(err))
			return
		}
		watch.Turn = c.EventsTurn()
		defer watch.Turn.End()
		for event, err := range c.handlers.host.Watch(ctx, watch) {
			if denial := c.handlers.access.checkEvents(ctx, watch.Service, event); denial != nil {
				event, err = nil, denial
			}
			if !yield(event, err) || err != nil {
				return
			}
		}
	}
}

// Transfer implements [rsm.Conn].
func (c *Caller) Transfer(ctx context.Context, to rsm.Seat) error {
	if err := c.Check(ctx, auth.Transfer); err != nil {
		return err
	}
	return c.handlers.host.Transfer(ctx, to)
}

// PortOptions returns the options that a gRPC server for a [Port] must have. It must also limit its streams.
func PortOptions() []grpc.ServerOption {
	return []grpc.ServerOption{
		grpc.ForceServerCodecV2(codec{}), grpc.WaitForHandlers(true),
		grpc.StaticStreamWindowSize(replyWindow), grpc.StaticConnWindowSize(requestWindow),
	}
}

// Reply returns what a unary handler is to give gRPC in place of a message. Until it has been sent, a large
// message counts against the caller's reads, which wait while too much is unsent.
func (c *Caller) Reply(message proto.Message) any {
	if proto.Size(message) <= smallAnswer {
		return message
	}
	tracked, _ := c.state.reads.track(nil, rsm.Encode(message))
	return tracked
}

// SendPage sends a part of a read's answer, which counts as in [Caller.Reply].
func (c *Caller) SendPage(stream grpc.ServerStream, message proto.Message) error {
	tracked, release := c.state.reads.track(nil, rsm.Encode(message))
	return sendTracked(stream, tracked, release)
}

// SendEvents sends a message of a watch, which counts against the caller's watches in the same way.
func (c *Caller) SendEvents(stream grpc.ServerStream, message proto.Message) error {
	tracked, release := c.state.events.track(nil, rsm.Encode(message))
	return sendTracked(stream, tracked, release)
}
