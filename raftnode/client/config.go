package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/google/uuid"

	"github.com/quorate/quorate/internal/buildinfo"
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
	// maxCallerBytes is the length at which a server truncates a caller's name.
	maxCallerBytes = 128

	defaultTTL        = 10 * time.Second
	defaultPruneAfter = time.Hour
)

// Config says how to reach a cluster. Only Seeds is required.
type Config struct {
	// Seeds are addresses of servers, as HOST or HOST:PORT, in order of preference. One DNS name
	// may resolve to many servers. An observer tries them in random order, which spreads the load.
	Seeds []string

	// Cluster, if set, is the name of the expected cluster, in any letter case. The client skips
	// servers of other clusters.
	Cluster string

	// ClusterID, if set, is the UUID of the expected cluster, as [Status] shows it. The client
	// skips servers of other clusters, even those with the same name. It cannot be combined with
	// FollowNewCluster.
	ClusterID string

	// SeedsOnly makes the client dial only its seeds, and not the servers that it learns of. Set
	// it if the servers are behind a load balancer. Such an observer is never moved to even out the
	// servers' load.
	SeedsOnly bool

	// FollowNewCluster lets the client move to a different cluster of the same name, once its own
	// cluster has had no leader for ten election timeouts. By default the client only reports such
	// a cluster, and keeps trying its own.
	FollowNewCluster bool

	// Dir, if set, is where the client saves its cluster's identity and servers. An observer also
	// saves its UUID there, so that it can be renamed. The client works without this data: it sets
	// a damaged file aside, and starts from its seeds.
	Dir string

	// Name makes the client an observer: a member with no log, which is up for as long as it
	// renews a lease. The fields from here to PruneAfter require a Name.
	Name string

	// ID is the observer's UUID. The default is the UUID that the roster has for its name, or the
	// one saved in Dir, or else one derived from the cluster's name and the observer's.
	ID string

	// Zone and Tags are shown with the member. Tags take up to 4 KiB.
	Zone string
	Tags map[string]string

	// TTL is the time to live of the observer's lease. The default is ten seconds. Choose several
	// election timeouts. A resumed lease keeps the TTL that it had.
	TTL time.Duration

	// FreshLease revokes the lease of the observer's previous process, with everything attached to
	// it. By default a restart within the TTL resumes that lease. In both cases the new process
	// waits until the previous one's session cannot be live: see [Client.Session].
	FreshLease bool

	// PruneAfter is how long the observer stays in the roster once it is down.
	// The default is an hour.
	PruneAfter time.Duration

	// Build is the version of this program, which is listed with an observer. It is as in
	// raftnode.Config.
	Build string

	// Caller names the client, in up to 128 bytes of text. The cluster records it with each
	// membership operation, and shows it to a member that the operation removed. A node's status
	// lists a client that still uses plaintext under it. It is not verified, so with TLS the
	// certificate's name is recorded instead. An observer's default is its name.
	Caller string

	// TLS turns on mutual TLS. The role of its certificate sets what the
	// client may do; the rest fails with [auth.ErrDenied]. See [auth.Load].
	// A client with TLS never falls back to plaintext.
	TLS *auth.Credentials

	// Insecure allows plaintext beyond loopback.
	Insecure bool

	// Logger records when the client loses its server, or is slow to find one. Nil discards the
	// messages. The client never waits for it: lines are queued, and those that it does not take
	// are dropped and counted in [Status].
	Logger *slog.Logger

	// Dial, if set, replaces TCP.
	Dial func(ctx context.Context, address string) (net.Conn, error)

	// LookupHost, if set, replaces DNS for resolving seeds. With Dial and no LookupHost, seeds are
	// dialled as they are written.
	LookupHost func(ctx context.Context, host string) ([]string, error)
}

// checked returns the Config with its defaults filled in, or an error that lists all its problems.
func (c Config) checked() (Config, error) {
	var problems []error
	if len(c.Seeds) == 0 {
		problems = append(problems, errors.New("there are no seeds; give the address of at least one server"))
	}
	var seeds []string
	for _, typed := range c.Seeds {
		if seed, err := hostport.Parse(typed); err != nil {
			problems = append(problems, fmt.Errorf("seed %w", err))
		} else if !slices.Contains(seeds, seed) {
			seeds = append(seeds, seed)
		}
	}
	if c.TLS != nil && c.Insecure {
		problems = append(problems, errors.New("set TLS (--certs) or Insecure (--insecure), not both"))
	}
	if len(seeds) > 0 && c.TLS == nil && !c.Insecure && !slices.ContainsFunc(seeds, mayBeLoopback) {
		problems = append(problems, fmt.Errorf("no seed is on loopback: %w", transport.ErrPlaintext))
	}
	if len(c.Caller) > maxCallerBytes || !utf8.ValidString(c.Caller) || strings.ContainsFunc(c.Caller, unicode.IsControl) {
		problems = append(problems, fmt.Errorf("the caller %.200q is not one line of UTF-8, of up to %d bytes", c.Caller, maxCallerBytes))
	}
	if err := pathname.Check(c.Dir); err != nil {
		problems = append(problems, fmt.Errorf("the client's directory: %w", err))
	}
	if c.ClusterID != "" {
		if _, err := membership.ParseID(c.ClusterID); err != nil {
			problems = append(problems, fmt.Errorf("the cluster's ID: %w", err))
		}
		if c.FollowNewCluster {
			problems = append(problems, errors.New("set ClusterID (--cluster-id) or FollowNewCluster (--follow-new-cluster), not both"))
		}
	}
	if err := errors.Join(append(problems, buildinfo.Check(c.Build), c.checkObserver())...); err != nil {
		return Config{}, rsm.Mark(err, ErrInvalid)
	}

	c.Seeds, c.Cluster = seeds, strings.TrimSpace(c.Cluster)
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

// checkObserver checks the fields that configure an observer.
func (c Config) checkObserver() error {
	if c.Name == "" {
		if c.ID != "" || c.Zone != "" || len(c.Tags) > 0 || c.TTL != 0 || c.FreshLease || c.PruneAfter != 0 {
			return errors.New("only an observer has an ID, a zone, tags or a lease of its own; give it a name")
		}
		return nil
	}
	var id, ttl, pruneAfter error
	_, name := membership.ParseName(c.Name)
	if c.ID != "" {
		_, id = membership.ParseID(c.ID)
	}
	// CheckClaim reports only the first problem, so each field is checked in an otherwise valid claim.
	zone := membersvc.CheckClaim(Config{Name: "observer", ID: uuid.NewString(), Zone: c.Zone}.claim())
	tags := membersvc.CheckClaim(Config{Name: "observer", ID: uuid.NewString(), Tags: c.Tags}.claim())
	if c.TTL != 0 && (c.TTL < lease.MinTTL || c.TTL > lease.MaxTTL) {
		ttl = rsm.Errorf(ErrLimit, "a TTL of %v is out of range: choose one from 100ms to 366 days", c.TTL)
	}
	if c.PruneAfter < 0 || c.PruneAfter > lease.MaxTTL {
		pruneAfter = fmt.Errorf("an observer cannot be pruned after %v: choose a time of up to 366 days", c.PruneAfter)
	}
	return errors.Join(name, id, zone, tags, buildinfo.CheckTags(c.Tags), ttl, pruneAfter)
}

// claim returns the description of the observer that is sent when it joins. The Config must be
// valid. The claim's Disk field holds a random nonce that identifies this process.
func (c Config) claim() *wire.Claim {
	name, _ := membership.ParseName(c.Name)
	nonce := uuid.New()
	claim := &wire.Claim{Name: name.String(), NameKey: name.Key(), Disk: nonce[:], Zone: strings.TrimSpace(c.Zone), Protocol: wire.Protocol}
	if id, err := membership.ParseID(c.ID); err == nil {
		claim.Id, claim.IdFixed = id[:], true
	}
	claim.Tags = buildinfo.Tags(c.Tags, buildinfo.Own(c.Build))
	return claim
}

// mayBeLoopback reports whether address is on loopback, or is a name that could
// resolve to there.
func mayBeLoopback(address string) bool {
	literal, err := netip.ParseAddrPort(address)
	return err != nil || literal.Addr().IsLoopback()
}
