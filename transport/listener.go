package transport

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync/atomic"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/quorate/quorate/internal/descriptors"
	"github.com/quorate/quorate/internal/quota"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire/rpc"
	"github.com/quorate/quorate/transport/auth"
)

// closingListener closes the connections that it has accepted when it is closed. Otherwise gRPC's
// Stop would wait for a connection that has not sent its handshake yet.
type closingListener struct {
	net.Listener
	open   context.Context //nolint:containedctx // It is the listener's lifetime.
	cancel context.CancelFunc

	// The connections share the memory for answers, and for the reads that wait for it.
	answers  quota.Pools
	requests *quota.Pool
	refusals *refusalLog

	plaintext *PlaintextCallers
}

func newClosingListener(listener net.Listener, access authorizer) closingListener {
	open, cancel := context.WithCancel(context.Background())
	return closingListener{
		Listener: descriptors.Guard(listener, access.Logger), open: open, cancel: cancel,
		answers: quota.NewPools(rsm.MaxResultBytes), requests: quota.NewPool("reads", 0), refusals: access.refusals,
		plaintext: access.Plaintext,
	}
}

func (l closingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	state := &connState{Addr: conn.RemoteAddr(), requests: l.requests.NewAccount()}
	state.socket, _ = conn.(*descriptors.Conn)
	disconnect := func() {
		l.refusals.note("closed a connection", state, errNotReading)
		_ = conn.Close()
	}
	accounts := l.answers.NewAccounts()
	for o, account := range map[*outlet]*quota.Account{
		&state.reads: accounts.Reads, &state.queries: accounts.Queries, &state.events: accounts.Events, &state.results: accounts.Results,
	} {
		o.account, o.disconnect = account, disconnect
	}
	return serverConn{conn, state, l.plaintext, context.AfterFunc(l.open, func() { _ = conn.Close() })}, nil
}

var errNotReading = errors.New("it has stopped reading its answers, and other calls are waiting for their memory")

func (l closingListener) Close() error {
	// The port is closed before the connections, so that a peer that redials is refused.
	defer l.cancel()
	return l.Listener.Close()
}

// serverConn is an accepted connection.
type serverConn struct {
	net.Conn
	state      *connState
	plaintext  *PlaintextCallers
	unregister func() bool
}

func (c serverConn) RemoteAddr() net.Addr { return c.state }

func (c serverConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.state.received.Add(uint64(n))
	return n, err
}

func (c serverConn) Close() error {
	c.unregister()
	c.plaintext.closed(c.state)
	for _, o := range []*outlet{&c.state.reads, &c.state.queries, &c.state.events, &c.state.results} {
		o.close()
	}
	return c.Conn.Close()
}

// connState is what a server knows about one connection. It doubles as the connection's remote
// address, because the address is all that gRPC tells a handler about its connection.
type connState struct {
	net.Addr
	caller           auth.Identity // Set by the TLS handshake, and zero without TLS.
	watches, follows atomic.Int64
	named            atomic.Pointer[naming] // The latest.
	streaming        atomic.Bool            // It has a stream of commands.
	received         atomic.Uint64          // Bytes read from the socket.
	requests         *quota.Account         // The reads that are under way.
	// There is an outlet for each of the [quota.Accounts].
	reads, queries, events, results outlet
	socket                          *descriptors.Conn
	plaintext                       plaintextState
}

// admit turns a client's call away if its connection uses a descriptor that is reserved for storage
// and peers, and keeps a peer's connection open. A probe or an operator's request
// for the status is over before the connection is closed.
func (c *connState) admit(method string) error {
	switch {
	case method == rpc.Peer_Probe_FullMethodName, method == rpc.Calls_Status_FullMethodName:
	case isPeerMethod(method):
		c.socket.Keep()
	case c.socket.Shortage != nil:
		return status.Errorf(turnedAway, "it turns clients away: %v", c.socket.Shortage)
	}
	return nil
}

func isPeerMethod(method string) bool {
	return strings.HasPrefix(method, "/"+rpc.Peer_ServiceDesc.ServiceName+"/")
}

// turnedAway is the gRPC code of a call on a connection that the server will not keep.
const turnedAway = codes.FailedPrecondition

// connOf returns the state of the connection on which a handler's request arrived.
func connOf(ctx context.Context) *connState {
	p, _ := peer.FromContext(ctx)
	state, _ := p.Addr.(*connState)
	return state
}
