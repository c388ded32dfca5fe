package transport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"syscall"

	"github.com/quorate/quorate/internal/hostport"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/transport/auth"
)

// ErrPlaintext means that an address beyond loopback was used without TLS.
var ErrPlaintext = rsm.NewError("plaintext",
	"plaintext is only for loopback; set TLS (--certs), or set Insecure (--insecure) on a network that you trust")

// Network is how a process reaches others. The zero value uses the operating
// system, and stays on loopback.
type Network struct {
	// Dial, if set, replaces TCP. It should fail with an error that matches
	// [syscall.ECONNREFUSED] when the host is there and nothing listens.
	Dial func(ctx context.Context, address string) (net.Conn, error)
	// LookupHost, if set, replaces DNS for resolving seeds. With Dial and no LookupHost, seeds are
	// dialled as they are written.
	LookupHost func(ctx context.Context, host string) ([]string, error)
	// TLS, if set, secures every connection, and allows any address.
	TLS *auth.Credentials
	// MixedTLS, with TLS, falls back to plaintext for a server that does not speak TLS at all.
	MixedTLS bool
	// Insecure allows plaintext beyond loopback.
	Insecure bool
	// Spares, if set, lets the steps of a join share their connections.
	Spares *Spares
}

func (n Network) dial(ctx context.Context, address string) (net.Conn, error) {
	if n.Dial == nil {
		// Control refuses plaintext beyond loopback. It sees the resolved address, and runs before
		// any packet is sent.
		dialer := net.Dialer{Control: func(_, resolved string, _ syscall.RawConn) error {
			return n.allow(resolved)
		}}
		return dialer.DialContext(ctx, "tcp", address)
	}
	conn, err := n.Dial(ctx, address)
	if err != nil {
		return nil, err
	}
	if err := n.allow(conn.RemoteAddr().String()); err != nil {
		return nil, errors.Join(fmt.Errorf("dial %s: %w", address, err), conn.Close())
	}
	return conn, nil
}

func (n Network) allow(address string) error {
	if n.TLS != nil || n.Insecure || hostport.IsLoopback(address) {
		return nil
	}
	return ErrPlaintext
}

// Resolve returns the addresses that a seed resolves to now, sorted. One DNS name may resolve to
// all the nodes of a cluster.
func (n Network) Resolve(ctx context.Context, seed string) ([]string, error) {
	host, port, err := net.SplitHostPort(seed)
	if err != nil {
		return nil, err
	}
	lookup := n.LookupHost
	// "localhost" is not resolved, because its IPv4 and IPv6 addresses would look like two nodes.
	if _, err := netip.ParseAddr(host); err == nil || hostport.IsLoopback(seed) || lookup == nil && n.Dial != nil {
		return []string{seed}, nil
	}
	if lookup == nil {
		lookup = net.DefaultResolver.LookupHost
	}
	hosts, err := lookup(ctx, host)
	if err != nil || len(hosts) == 0 {
		return nil, cmp.Or(err, fmt.Errorf("lookup %s: no address", host))
	}
	addresses := make([]string, len(hosts))
	for i, host := range hosts {
		addresses[i] = net.JoinHostPort(host, port)
	}
	slices.Sort(addresses)
	return slices.Compact(addresses), nil
}

// wsaeconnrefused is ECONNREFUSED as Windows numbers it.
const wsaeconnrefused = syscall.Errno(10061)

// isRefused reports whether a dial found the host, and nothing listening there.
func isRefused(err error) bool {
	return errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, wsaeconnrefused)
}
