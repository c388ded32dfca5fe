package client

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/transport"
	"github.com/quorate/quorate/transport/auth"
)

// maxCallerBytes is as much of a caller's name as a server keeps.
const maxCallerBytes = 128

// Config says how to reach a cluster. Only Seeds is required.
type Config struct {
	// Seeds are addresses of servers, as HOST or HOST:PORT, in order of
	// preference. One DNS name may stand for many servers.
	Seeds []string

	// Cluster, if set, is the name of the cluster that is expected, in any
	// letter case. A server of another is passed over.
	Cluster string

	// Caller says who is asking, in up to 128 bytes of text. The cluster
	// records it with each membership operation, and tells a member that was
	// removed. Nothing verifies it, so with TLS the certificate's name is
	// recorded in its place.
	Caller string

	// TLS turns on mutual TLS. The role of its certificate sets what the
	// client may do; the rest fails with [auth.ErrDenied]. See [auth.Load].
	TLS *auth.Credentials

	// Insecure allows plaintext beyond loopback.
	Insecure bool

	// Logger hears when the client loses its server, or is slow to find one.
	// Nil discards.
	Logger *slog.Logger

	// Dial, if set, replaces TCP.
	Dial func(ctx context.Context, address string) (net.Conn, error)

	// LookupHost, if set, replaces DNS in the resolving of seeds. With Dial
	// and no LookupHost, seeds are dialled as they are written.
	LookupHost func(ctx context.Context, host string) ([]string, error)
}

// checked returns the Config in its normal form, or all its faults.
func (c Config) checked() (Config, error) {
	var faults []error
	if len(c.Seeds) == 0 {
		faults = append(faults, errors.New("there are no seeds; give the address of at least one server"))
	}
	var seeds []string
	for _, typed := range c.Seeds {
		if seed, err := transport.ParseAddress(typed); err != nil {
			faults = append(faults, fmt.Errorf("seed %w", err))
		} else if !slices.Contains(seeds, seed) {
			seeds = append(seeds, seed)
		}
	}
	if c.TLS != nil && c.Insecure {
		faults = append(faults, errors.New("set TLS (--certs) or Insecure (--insecure), not both"))
	}
	if len(seeds) > 0 && c.TLS == nil && !c.Insecure && !slices.ContainsFunc(seeds, mayBeLoopback) {
		faults = append(faults, fmt.Errorf("no seed is on loopback: %w", transport.ErrPlaintext))
	}
	if len(c.Caller) > maxCallerBytes || !utf8.ValidString(c.Caller) || strings.ContainsFunc(c.Caller, unicode.IsControl) {
		faults = append(faults, fmt.Errorf("the caller %.200q is not one line of UTF-8, of up to %d bytes", c.Caller, maxCallerBytes))
	}
	if len(faults) > 0 {
		return Config{}, rsm.Mark(errors.Join(faults...), ErrInvalid)
	}

	c.Seeds, c.Cluster = seeds, strings.TrimSpace(c.Cluster)
	if c.Logger == nil {
		c.Logger = slog.New(slog.DiscardHandler)
	}
	return c, nil
}

// mayBeLoopback reports whether address is on loopback, or is a name that could
// resolve to there.
func mayBeLoopback(address string) bool {
	literal, err := netip.ParseAddrPort(address)
	return err != nil || literal.Addr().IsLoopback()
}
