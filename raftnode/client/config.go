package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/google/uuid"

	"github.com/quorate/quorate/internal/hostport"
	"github.com/quorate/quorate/internal/pathname"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/membership/membersvc"
	"github.com/quorate/quorate/transport"
	"github.com/quorate/quorate/transport/auth"
)

const (
	// maxCallerBytes is as much of a caller's name as a server keeps.
	maxCallerBytes = 128

	defaultTTL        = 10 * time.Second
	defaultPruneAfter = time.Hour
)

// Config says how to reach a cluster. Only Seeds is required.
type Config struct {
	// Seeds are addresses of servers, as HOST or HOST:PORT, in order of
	// preference. One DNS name may stand for many servers.
	Seeds []string

	// Cluster, if set, is the name of the cluster that is expected, in any
	// letter case. A server of another is passed over.
	Cluster string

	// ClusterID, if set, is the UUID of the cluster that is expected, as [Status]
	// shows it. A server of another is passed over, even if that cluster has the same
	// name. It cannot be combined with FollowNewCluster.
	ClusterID string

	// SeedsOnly keeps the client from dialling the servers that it learns of. Set
	// it where they are behind a load balancer.
	SeedsOnly bool

	// FollowNewCluster lets the client move to another cluster with the name of
	// its own, once its own has had no leader for ten election timeouts. By
	// default it only reports one, and keeps trying its own.
	FollowNewCluster bool

	// Dir, if set, is where the client remembers its cluster and that cluster's
	// servers, and an observer its UUID, so that it can be renamed. Nothing there
	// is precious: a damaged file is set aside.
	Dir string

	// Name makes the client an observer: a member with no log, which is up for
	// as long as it renews a lease. The fields down to PruneAfter need it.
	Name string

	// ID is the observer's UUID. By default it has the one that its name or its
	// Dir has, or else one derived from the cluster's name and its own.
	ID string

	// Zone and Tags are shown with the member. Tags take up to 4 KiB.
	Zone string
	Tags map[string]string

	// TTL is that of the observer's lease. The default is ten seconds. Choose
	// several election timeouts. A lease that is resumed keeps the TTL it had.
	TTL time.Duration

	// FreshLease ends the lease of the observer's last process, with all that
	// hangs on it. By default a restart within the TTL resumes that lease.
	// Either waits until the last process's session cannot be live: see [Client.Session].
	FreshLease bool

	// PruneAfter is how long the observer stays in the roster once it is down.
	// The default is an hour.
	PruneAfter time.Duration

	// Caller says who is asking, in up to 128 bytes of text. The cluster
	// records it with each membership operation, and tells a member that was
	// removed. Nothing verifies it, so with TLS the certificate's name is
	// recorded in its place. An observer's default is its name.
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
		if seed, err := hostport.Parse(typed); err != nil {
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
	if err := pathname.Check(c.Dir); err != nil {
		faults = append(faults, fmt.Errorf("the client's directory: %w", err))
	}
	if c.ClusterID != "" {
		if _, err := membership.ParseID(c.ClusterID); err != nil {
			faults = append(faults, fmt.Errorf("the cluster's ID: %w", err))
		}
		if c.FollowNewCluster {
			faults = append(faults, errors.New("set ClusterID (--cluster-id) or FollowNewCluster (--follow-new-cluster), not both"))
		}
	}
	faults = append(faults, c.checkObserver()...)
	if len(faults) > 0 {
		return Config{}, rsm.Mark(errors.Join(faults...), ErrInvalid)
	}

	c.Seeds, c.Cluster = seeds, strings.TrimSpace(c.Cluster)
	if c.Logger == nil {
		c.Logger = slog.New(slog.DiscardHandler)
	}
	if name := strings.TrimSpace(c.Name); c.Caller == "" {
		c.Caller = strings.ToValidUTF8(name[:min(len(name), maxCallerBytes)], "")
	}
	c.TTL, c.PruneAfter = cmp.Or(c.TTL, defaultTTL), cmp.Or(c.PruneAfter, defaultPruneAfter)
	return c, nil
}

// pinnedID returns the ClusterID of a checked Config, or zero if it has none.
func (c Config) pinnedID() uuid.UUID {
	id, _ := membership.ParseID(c.ClusterID)
	return id
}

// checkObserver returns the faults in the fields that are about an observer.
func (c Config) checkObserver() (faults []error) {
	if c.Name == "" {
		if c.ID != "" || c.Zone != "" || len(c.Tags) > 0 || c.TTL != 0 || c.FreshLease || c.PruneAfter != 0 {
			faults = append(faults, errors.New("only an observer has an ID, a zone, tags or a lease of its own; give it a name"))
		}
		return faults
	}
	note := func(err error) {
		if err != nil {
			faults = append(faults, err)
		}
	}
	_, err := membership.ParseName(c.Name)
	note(err)
	if c.ID != "" {
		_, err = membership.ParseID(c.ID)
		note(err)
	}
	// Each is tried in a claim that is otherwise sound.
	note(membersvc.CheckClaim(Config{Name: "observer", ID: uuid.NewString(), Zone: c.Zone}.claim()))
	note(membersvc.CheckClaim(Config{Name: "observer", ID: uuid.NewString(), Tags: c.Tags}.claim()))
	if c.TTL != 0 && (c.TTL < lease.MinTTL || c.TTL > lease.MaxTTL) {
		note(rsm.Errorf(ErrLimit, "a TTL of %v is out of range: choose one from 100ms to 366 days", c.TTL))
	}
	if c.PruneAfter < 0 || c.PruneAfter > lease.MaxTTL {
		note(fmt.Errorf("an observer cannot be pruned after %v: choose a time of up to 366 days", c.PruneAfter))
	}
	return faults
}

// claim returns what a sound Config says of an observer, with a new process's nonce.
func (c Config) claim() *wire.Claim {
	name, _ := membership.ParseName(c.Name)
	nonce := uuid.New()
	claim := &wire.Claim{Name: name.String(), NameKey: name.Key(), Disk: nonce[:], Zone: strings.TrimSpace(c.Zone), Protocol: wire.Protocol}
	if id, err := membership.ParseID(c.ID); err == nil {
		claim.Id, claim.IdFixed = id[:], true
	}
	for _, key := range slices.Sorted(maps.Keys(c.Tags)) {
		claim.Tags = append(claim.Tags, &wire.Tag{Key: key, Value: c.Tags[key]})
	}
	return claim
}

// mayBeLoopback reports whether address is on loopback, or is a name that could
// resolve to there.
func mayBeLoopback(address string) bool {
	literal, err := netip.ParseAddrPort(address)
	return err != nil || literal.Addr().IsLoopback()
}
