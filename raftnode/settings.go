package raftnode

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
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
	"github.com/quorate/quorate/internal/spool"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/membership/membersvc"
	"github.com/quorate/quorate/raftnode/internal/env"
	"github.com/quorate/quorate/raftnode/internal/machine"
	"github.com/quorate/quorate/raftnode/internal/outside"
	"github.com/quorate/quorate/storage"
	"github.com/quorate/quorate/transport"
	"github.com/quorate/quorate/transport/auth"
)

const (
	defaultElectionTimeout = time.Second
	minElectionTimeout     = 10 * time.Millisecond
	maxElectionTimeout     = 10 * time.Minute
	maxFounders            = 9
	maxClusterNameBytes    = 253
)

// settings is a validated Config, with its defaults filled in and its addresses normalized.
type settings struct {
	Config
	env           env.Env
	id, clusterID uuid.UUID
	founderKeys   []string
	// logQueue holds the lines that are on their way to the program's Logger.
	logQueue *spool.Queue
	// fixedAddress says that the node's port was not picked at random.
	fixedAddress bool
	// These identify the user's machine. The version is zero if there is no machine.
	machineName    string
	machineVersion uint32
}

// listeningOn fills in the settings that depend on the listener's actual address.
func (s settings) listeningOn(address net.Addr) settings {
	s.fixedAddress = s.Advertise != "" || !strings.HasSuffix(s.Listen, ":0")
	if s.Advertise == "" {
		_, port, _ := net.SplitHostPort(address.String())
		s.Advertise = withPort(s.Listen, port)
	}
	return s
}

// configErrors collects the problems in a Config.
type configErrors []error

func (f *configErrors) add(field string, err error) {
	if err != nil {
		*f = append(*f, fmt.Errorf("%s: %w", field, err))
	}
}

// err returns one error that lists every problem collected, or nil if there are none.
func (f *configErrors) err() error {
	if len(*f) == 0 {
		return nil
	}
	return rsm.Errorf(ErrInvalid, "invalid configuration:\n%w", errors.Join(*f...))
}

// check returns c as settings, or an error that lists every problem in it.
func (c Config) check() (settings, error) {
	s := settings{Config: c, env: env.Of(c.Env)}
	var f configErrors
	f.add("Dir", checkDir(s.Dir))
	s.checkIdentity(&f)
	s.checkTLS(&f)
	s.checkAddresses(&f)
	s.checkFounders(&f)
	s.checkMachine(&f)

	s.ElectionTimeout = cmp.Or(s.ElectionTimeout, defaultElectionTimeout)
	if s.ElectionTimeout < minElectionTimeout || s.ElectionTimeout > maxElectionTimeout {
		f.add("ElectionTimeout", fmt.Errorf("%v is not between %v and %v", s.ElectionTimeout, minElectionTimeout, maxElectionTimeout))
	}
	if s.Memory != 0 && s.Memory < storage.MinMemory {
		f.add("Memory", fmt.Errorf("%d bytes is less than the minimum, %d", s.Memory, storage.MinMemory))
	}
	s.Logger, s.logQueue = spool.Logger(s.Logger)
	return s, f.err()
}

func checkDir(dir string) error {
	if strings.TrimSpace(dir) == "" {
		return errors.New("a data directory is required")
	}
	return pathname.Check(dir)
}

func (s *settings) checkIdentity(f *configErrors) {
	var err error
	if s.Name != "" {
		_, err = membership.ParseName(s.Name)
		f.add("Name", err)
	}
	if s.ID != "" {
		s.id, err = membership.ParseID(s.ID)
		f.add("ID", err)
	}
	if s.ClusterID != "" {
		s.clusterID, err = membership.ParseID(s.ClusterID)
		f.add("ClusterID", err)
	}
	s.Cluster = strings.TrimSpace(s.Cluster)
	f.add("Cluster", checkClusterName(s.Cluster))
	f.add("Zone", checkInClaim(settings{Config: Config{Zone: s.Zone}}))
	f.add("Tags", checkInClaim(settings{Config: Config{Tags: s.Tags}}))
	f.add("Tags", buildinfo.CheckTags(s.Tags))
	f.add("Build", buildinfo.Check(s.Build))
}

// checkInClaim validates the one field that is set in s, such as Zone or Tags. The membership
// service validates only whole claims (requests to join), so the field is put in a claim whose
// other fields are valid.
func checkInClaim(s settings) error {
	s.Advertise, s.id = "localhost:1", uuid.New()
	claim, _ := s.claim("node")
	claim.Disk = claim.GetId()
	return membersvc.CheckClaim(claim)
}

func (s *settings) checkTLS(f *configErrors) {
	if s.TLS != nil && s.Insecure && !s.MixedTLS {
		f.add("TLS", errors.New("set TLS (--certs) or Insecure (--insecure), not both, "+
			"unless MixedTLS (--mixed-tls) is set to move a running cluster to TLS"))
	}
	if s.TLS == nil && s.MixedTLS {
		f.add("MixedTLS", errors.New("it needs certificates; set TLS (--certs) too"))
	}
	if own := s.TLS.Identity(); own.Certificate != nil && own.Role != auth.Peer {
		f.add("TLS", fmt.Errorf("the certificate of %q has the role %s, and a server needs the role %s", own.Name, own.Role, auth.Peer))
	}
}

func (s *settings) loopbackOnly() bool { return (s.TLS == nil || s.MixedTLS) && !s.Insecure }

// beyondLoopback returns the error for an address that loopbackOnly rules out.
func (s *settings) beyondLoopback(address string) error {
	if s.MixedTLS {
		return rsm.Errorf(transport.ErrPlaintext, "address %q: MixedTLS (--mixed-tls) accepts plaintext, which is only for loopback; "+
			"keep Insecure (--insecure) for as long as it is set", address)
	}
	return fmt.Errorf("address %q: %w", address, transport.ErrPlaintext)
}

func checkClusterName(name string) error {
	if len(name) > maxClusterNameBytes || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return fmt.Errorf("%.64q must be text of at most %d bytes, with no control character", name, maxClusterNameBytes)
	}
	return nil
}

func (s *settings) checkAddresses(f *configErrors) {
	// reachable validates an address that will be dialled, by this node or by others.
	reachable := func(field, text string) string {
		address, err := hostport.Parse(text)
		if err == nil && s.loopbackOnly() && !mayBeLoopback(address) {
			err = s.beyondLoopback(text)
		}
		f.add(field, err)
		return address
	}
	advertised := s.Advertise != ""
	if advertised {
		s.Advertise = reachable("Advertise", s.Advertise)
	}
	var seeds []string
	for _, seed := range s.Seeds {
		if address := reachable("Seeds", seed); !slices.Contains(seeds, address) {
			seeds = append(seeds, address)
		}
	}
	s.Seeds = seeds

	field, err := "Listen", error(nil)
	switch {
	case s.Listener != nil && s.Listen != "":
		err = errors.New("set Listen or Listener, not both")
	case s.Listener != nil:
		field, s.Listen = "Listener", s.Listener.Addr().String()
	case s.Listen != "":
		s.Listen, err = hostport.ParseListen(s.Listen)
	case s.Advertise == "":
		s.Listen = "127.0.0.1:0"
	case hostport.IsLoopback(s.Advertise):
		s.Listen = s.Advertise
	default:
		s.Listen = s.Advertise[strings.LastIndex(s.Advertise, ":"):]
	}
	if err != nil {
		f.add(field, err)
		return
	}
	if s.loopbackOnly() && !hostport.IsLoopback(s.Listen) {
		f.add(field, s.beyondLoopback(s.Listen))
	}
	if _, err := hostport.Parse(withPort(s.Listen, "1")); err != nil && !advertised {
		f.add("Advertise", fmt.Errorf("the node listens on %q, which others cannot dial; "+
			"set Advertise (--advertise) to the HOST:PORT at which they reach it", s.Listen))
	}
}

// mayBeLoopback is false for an IP address that is not loopback. A host name is checked
// later, when it is resolved and dialled.
func mayBeLoopback(address string) bool {
	host, _, _ := net.SplitHostPort(address)
	return hostport.IsLoopback(address) || net.ParseIP(host) == nil
}

// withPort returns the host of address with another port.
func withPort(address, port string) string {
	host, _, _ := net.SplitHostPort(address)
	return net.JoinHostPort(host, port)
}

func (s *settings) checkFounders(f *configErrors) {
	for _, founder := range s.Founders {
		name, err := membership.ParseName(founder)
		if f.add("Founders", err); err == nil {
			s.founderKeys = append(s.founderKeys, name.Key())
		}
	}
	slices.Sort(s.founderKeys)
	s.founderKeys = slices.Compact(s.founderKeys)
	if len(s.founderKeys) > maxFounders {
		f.add("Founders", rsm.Errorf(ErrLimit, "there are %d; a cluster has at most %d voters", len(s.founderKeys), maxFounders))
	}
}

// accept refuses a data directory that belongs to another cluster or member than the Config names.
func (s settings) accept(id storage.Identity) error {
	foreign := func(format string, args ...any) error {
		return rsm.Errorf(ErrForeignDir, "%s; use another directory, or correct the configuration", fmt.Sprintf(format, args...))
	}
	switch {
	case id.ClusterID == uuid.Nil:
	case s.Cluster != "" && !strings.EqualFold(s.Cluster, id.ClusterName):
		return foreign("it belongs to cluster %q, not to %q", id.ClusterName, s.Cluster)
	case s.clusterID != uuid.Nil && s.clusterID != id.ClusterID:
		return foreign("it belongs to cluster %q with ID %s, not to %s", id.ClusterName, id.ClusterID, s.clusterID)
	case s.id != uuid.Nil && id.Member != uuid.Nil && s.id != id.Member:
		return foreign("it belongs to member %q with ID %s, not to %s", id.Name, id.Member, s.id)
	}
	return nil
}

// claim returns the description of this node that it sends when it asks for a seat. Stored
// is the name that was last used with its directory.
func (s settings) claim(stored string) (*wire.Claim, error) {
	typed := cmp.Or(s.Name, stored)
	if typed == "" {
		typed, _ = os.Hostname()
	}
	name, err := membership.ParseName(typed)
	if err != nil {
		return nil, rsm.Errorf(ErrInvalid, "the hostname is not a valid node name; set Name: %w", err)
	}
	claim := &wire.Claim{
		Name: name.String(), NameKey: name.Key(), Address: s.Advertise, Zone: strings.TrimSpace(s.Zone),
		Protocol: cmp.Or(s.env.Protocol, wire.Protocol), Machine: s.machineName, MachineVersion: s.machineVersion,
		Tags: buildinfo.Tags(s.Tags, buildinfo.Own(s.Build)),
	}
	if s.id != uuid.Nil {
		claim.Id, claim.IdFixed = s.id[:], true
	}
	return claim, nil
}

// checkMachine reads and checks the machine's name and version.
func (s *settings) checkMachine(f *configErrors) {
	if s.Machine == nil {
		return
	}
	if o := machine.OutsideOf(s.Machine); o.Form != outside.InLibrary && o.Program == nil {
		f.add("Machine", errors.New("InMemory or InDatabase was given nil"))
	}
	name, version := "", 1
	if versioner, ok := machine.As[MachineVersioner](s.Machine); ok {
		name, version = versioner.Version()
	}
	if version < 1 || version > math.MaxInt32 {
		f.add("Machine", fmt.Errorf("its version, %d, is not between 1 and %d", version, math.MaxInt32))
	}
	f.add("Machine", checkInClaim(settings{machineName: name}))
	s.machineName, s.machineVersion = name, uint32(version)
}
