package enroll

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/hostport"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/internal/wiring"
	"github.com/quorate/quorate/storage"
	"github.com/quorate/quorate/transport"
)

// defaultCluster is the name of a cluster whose founders gave it none.
const defaultCluster = "quorate"

// Config configures an [Enroller]. It has been checked.
type Config struct {
	// Claim is the node's name, address, zone, tags and versions, and its ID
	// if that is fixed. The enroller adds the rest.
	Claim *wire.Claim
	// Seeds are addresses, and Founders name keys, sorted.
	Seeds, Founders []string
	// Cluster and ClusterID, if set, say which cluster the node belongs in.
	Cluster   string
	ClusterID uuid.UUID
	// FixedAddress says that an earlier process may have had the claim's address.
	FixedAddress bool

	Store           *storage.Store
	Members         wiring.Members
	Health          rsm.HealthSource
	Network         transport.Network
	ElectionTimeout time.Duration
	Logger          *slog.Logger
	// Changed is notified when the [Report] changes.
	Changed *rsm.Signal
}

// Report says how far enrolment has come.
type Report struct {
	// Waiting says what the node lacks: a seat, or with one, a leader.
	Waiting string
	// Unwanted means that the cluster has answered, and does not want the
	// node as things stand.
	Unwanted bool
	// Settled means that the roster has the node's present name and address,
	// or that Warning says why not.
	Settled bool
	Warning string
	// SeedWarning names the seeds that were in another cluster when the node
	// took its seat.
	SeedWarning string
}

// Warnings returns all that an operator should know, as one text.
func (r Report) Warnings() string {
	if r.Warning != "" && r.SeedWarning != "" {
		return r.Warning + "; and " + r.SeedWarning
	}
	return r.Warning + r.SeedWarning
}

// Enroller lasts as long as its node. Seek and Tend take turns on one goroutine;
// the other methods may be called from any.
type Enroller struct {
	Config
	nonce  uint64
	minted uuid.UUID // The member's UUID, should its name turn out to be new.
	// news holds a token when another survey might show something new.
	news chan struct{}
	// called holds a token while callers may have an address.
	called  chan struct{}
	started time.Time
	// lastLed is when Tend last saw the node have a leader.
	lastLed time.Time

	mu     sync.Mutex // Guards what follows.
	report Report
	// heard holds the addresses, beyond the seeds, that are worth probing.
	heard map[string]lead
	// callers holds the addresses of other clusters' members that have dialled the node.
	callers map[string]bool
	// met is the cluster whose member the node has reached, though it has no
	// seat there. From then on it will not found one.
	met *wire.Cluster
	// vouched is the ID of the last cluster that a seed knew of.
	vouched []byte
	// obstacle is what keeps the node from founding.
	obstacle string
}

// lead is what is known of an address that is not a seed.
type lead struct {
	seat rsm.Seat
	// gist sums up what the node there last said when it probed us.
	gist string
	at   time.Time
}

// maxLeads is well above the number of servers in a cluster.
const maxLeads = 128

// New returns the enroller of a process that has just started.
func New(config Config) *Enroller {
	return &Enroller{
		Config: config,
		nonce:  rand.Uint64() | 1, //nolint:gosec // It must only differ from the others, and from zero.
		minted: uuid.New(), news: make(chan struct{}, 1), heard: map[string]lead{},
		called: make(chan struct{}, 1), callers: map[string]bool{}, started: time.Now(),
		obstacle: "an answer from its seeds", report: Report{Waiting: "an answer from the seeds"},
	}
}

// Report never blocks for long.
func (e *Enroller) Report() Report {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.report
}

// update edits the report, and tells of a change.
func (e *Enroller) update(edit func(*Report)) (changed bool) {
	e.mu.Lock()
	before := e.report
	edit(&e.report)
	changed = e.report != before
	e.mu.Unlock()
	if changed {
		e.Changed.Notify()
	}
	return changed
}

// wait reports what a node without a seat is waiting for.
func (e *Enroller) wait(reason string, unwanted bool) {
	if e.update(func(r *Report) { *r = Report{Waiting: reason, Unwanted: unwanted} }) {
		e.Logger.Info("waiting", "for", reason)
	}
}

// claim returns what the directory says of itself.
func (e *Enroller) claim() *wire.Claim {
	id, claim := e.Store.Identity(), proto.CloneOf(e.Claim)
	claim.Disk = id.Disk[:]
	switch {
	case id.Member != uuid.Nil:
		claim.Id, claim.IdFixed = id.Member[:], true
	case !claim.GetIdFixed():
		claim.Id = e.minted[:]
	}
	return claim
}

// Cluster returns what the node knows of its cluster, which may be only a name,
// or nothing.
func (e *Enroller) Cluster() *wire.Cluster {
	if id := e.Store.Identity(); id.ClusterID != uuid.Nil {
		return &wire.Cluster{Id: id.ClusterID[:], Name: id.ClusterName, Epoch: &wire.Epoch{Number: id.Epoch, Salt: id.EpochSalt}}
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.met != nil {
		return e.met
	}
	cluster := &wire.Cluster{Name: e.Config.Cluster}
	if e.ClusterID != uuid.Nil {
		cluster.Id = e.ClusterID[:]
	}
	return cluster
}

// Hello introduces a seated node to its peers.
func (e *Enroller) Hello() *wire.Hello {
	return &wire.Hello{
		Protocol: e.Claim.GetProtocol(), Cluster: e.Cluster(), Seat: e.Store.Identity().Seat, Address: e.Claim.GetAddress(), Nonce: e.nonce,
	}
}

// standing is what the node says in a probe, and in answer to one.
func (e *Enroller) standing() *wire.Standing {
	id := e.Store.Identity()
	standing := &wire.Standing{Claim: e.claim(), Nonce: e.nonce, Cluster: e.Cluster(), Founders: e.Founders}
	standing.Applied = e.Store.State().Applied().Index
	// Nobody must set data aside for an epoch that may yet fail to begin.
	if standing.Damaged = e.Store.Damage() != nil; id.Tombstone == nil && !id.EpochPending && !standing.GetDamaged() {
		standing.Seat = id.Seat
	}
	// A record that does not decode is not passed on; Found reports it.
	standing.Founding, _ = e.Founding()

	e.mu.Lock()
	defer e.mu.Unlock()
	standing.Obstacle = e.obstacle
	for _, address := range slices.Sorted(maps.Keys(e.heard)) {
		standing.Servers = append(standing.Servers, &wire.Server{Seat: uint64(e.heard[address].seat), Address: address})
	}
	return standing
}

// Probe answers a probe. Mesh is nil unless the node is seated. An asker with no nonce
// stands for a stream that was refused.
func (e *Enroller) Probe(asker *wire.Standing, mesh *transport.Mesh) *wire.Standing {
	if address := asker.GetClaim().GetAddress(); mesh == nil && address != "" && asker.GetNonce() != 0 && asker.GetNonce() != e.nonce {
		e.hear(address, lead{gist: fmt.Sprint(asker.GetNonce(), asker.GetSeat(), asker.GetObstacle() == "")})
	}
	e.noteCaller(asker, mesh != nil)
	standing := e.standing()
	if mesh != nil {
		standing.Servers = mesh.Known()
	}
	return standing
}

// hear notes an address, and has it probed soon if there is news in that.
func (e *Enroller) hear(address string, news lead) {
	address, err := hostport.Parse(address)
	if err != nil || address == e.Claim.GetAddress() {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	old, known := e.heard[address]
	if !known && len(e.heard) >= maxLeads {
		delete(e.heard, slices.MinFunc(slices.Collect(maps.Keys(e.heard)), func(a, b string) int {
			return e.heard[a].at.Compare(e.heard[b].at)
		}))
	}
	if news.gist == "" {
		news.gist = old.gist
	} else {
		news.seat = old.seat
	}
	news.at = time.Now()
	e.heard[address] = news
	if !known || news.gist != old.gist {
		e.prompt()
	}
}

// prompt cuts short the pause before the next survey.
func (e *Enroller) prompt() { rsm.Poke(e.news) }

// Remember notes where the servers are, for when the node has lost its seat.
func (e *Enroller) Remember(servers []*wire.Server) {
	for _, s := range servers {
		e.hear(s.GetAddress(), lead{seat: rsm.Seat(s.GetSeat())})
	}
}

// Founding returns the record that the directory was founded from, or nil.
func (e *Enroller) Founding() (*wire.Founding, error) {
	return decode[wire.Founding]("founding record", e.Store.Identity().Founding)
}

// Tombstone returns the tombstone of the directory's seat, or nil.
func (e *Enroller) Tombstone() (*wire.Tombstone, error) {
	return decode[wire.Tombstone]("tombstone", e.Store.Identity().Tombstone)
}

func decode[T any, M interface {
	*T
	proto.Message
}](what string, encoded []byte) (M, error) {
	if len(encoded) == 0 {
		return nil, nil
	}
	message := M(new(T))
	if err := proto.Unmarshal(encoded, message); err != nil {
		return nil, fmt.Errorf("the directory's %s is damaged: %w", what, err)
	}
	return message, nil
}

// Bury records that the directory's seat was dropped, so that no later start
// runs Raft on it.
func (e *Enroller) Bury(tombstone *wire.Tombstone) (err error) {
	id := e.Store.Identity()
	if id.Tombstone, err = proto.Marshal(tombstone); err != nil {
		return err
	}
	e.wait(aPlace+wiring.RemovalError(tombstone).Error(), true)
	return e.Store.SetIdentity(id)
}

// SetAside puts the directory's data out of the way, so that it can ask for a
// new seat as a blank disk.
func (e *Enroller) SetAside(why string) error {
	if err := e.Store.SetAside(); err != nil {
		return err
	}
	e.Logger.Warn("set the old data aside, to join afresh", "reason", why)
	e.update(func(r *Report) { *r = Report{Waiting: "a new seat"} })
	return nil
}

// pause waits for d, or less if wake fires, and reports whether ctx goes on.
func pause(ctx context.Context, d time.Duration, wake <-chan struct{}) bool {
	select {
	case <-time.After(d):
	case <-wake:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
