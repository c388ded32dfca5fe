package fsm

import (
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/google/uuid"

	"github.com/quorate/quorate/internal/wire"
)

// Config configures an [Enrollment]. The caller has validated it.
type Config struct {
	// Claim holds the node's name, address, zone, tags and versions, and its ID if that
	// is configured. The state machine adds the rest.
	Claim *wire.Claim
	// Seeds are the addresses at which to look for the cluster. Founders are the founders' names,
	// normalized by membership.Name.Key and sorted.
	Seeds, Founders []string
	// ClusterName and ClusterID, if set, restrict which cluster the node may belong to.
	ClusterName string
	ClusterID   uuid.UUID
	// Supervised means that the node gets [Directions], and founds no cluster without them.
	Supervised bool
	// FixedAddress means that the port was not picked at random, so an earlier process
	// may have had the same address.
	FixedAddress    bool
	ElectionTimeout time.Duration
	// Rand supplies nonces and UUIDs, so outside tests it must be seeded differently in
	// every process. Nothing else may use it concurrently.
	Rand *rand.Rand
}

// Enrollment is the state machine that decides how a node founds, joins or rejoins its cluster. It
// lasts for one run of the node. It is not safe for concurrent use.
type Enrollment struct {
	config  Config
	started time.Time
	// nonce identifies this process in probes and claims. It is never zero.
	nonce uint64
	// newID becomes the member's UUID if the cluster has none for its name.
	newID uuid.UUID

	// The input and output of the current step.
	now     time.Time
	local   Local
	effects []Effect

	waiters  []waiter
	lastCall CallID
	report   Report

	// raft is the replica's latest status. LeaderChanges and rosterChanges count the
	// [LeaderChanged] and [RosterChanged] events, so that a task can wait for the next.
	raft                         LeaderChanged
	leaderChanges, rosterChanges uint64
	// lastHadLeader is when [Serve] last saw that the node had a leader. A suspension clears it.
	lastHadLeader time.Time

	directions Directions
	// contacts holds the addresses that a survey probes in addition to the seeds.
	contacts map[string]contact
	// surveyDue makes the next survey start without the usual pause. It is set when that survey may
	// find something new.
	surveyDue bool
	// callers holds the addresses of other clusters' members that have dialled this node.
	callers map[string]bool
	// earlyDials has the dial-backs that were begun ahead of time, by their nodes' nonces.
	// DialsDue has those that have not begun.
	earlyDials map[uint64]*earlyDial
	dialsDue   []*earlyDial
	// joinedUnder is the leader, if it is known, from when the node is given a seat until [Serve] starts.
	joinedUnder *wire.Server
	// joining is the cluster in which this node has found a member to ask for a seat.
	// Once it is set, the node will not found a cluster.
	joining *wire.Cluster
	// seedCluster is the ID of the cluster that a seed most recently reported.
	seedCluster []byte
	// addressInUse, once set, is why this node will not found alone: another cluster has a member
	// of another name at its address.
	addressInUse string
	// obstacle is what prevents this node from founding. It is empty once the node agrees to found.
	obstacle string
}

// New returns the state machine of a process that has just started.
func New(config Config, now time.Time, local Local) *Enrollment {
	return &Enrollment{
		config: config, started: now, local: local, nonce: config.Rand.Uint64() | 1, newID: randomUUID(config.Rand),
		contacts: map[string]contact{}, callers: map[string]bool{}, earlyDials: map[uint64]*earlyDial{},
		obstacle: "an answer from its seeds", report: Report{Waiting: "an answer from the seeds"},
	}
}

// randomUUID returns a version 4 UUID.
func randomUUID(random *rand.Rand) (id uuid.UUID) {
	for i := range id {
		id[i] = byte(random.Uint32())
	}
	id[6], id[8] = id[6]&0x0f|0x40, id[8]&0x3f|0x80
	return id
}

// Step handles one event, and returns the effects in the order in which to start them.
func (e *Enrollment) Step(now time.Time, local Local, event Event) []Effect {
	e.now, e.local, e.effects = now, local, nil
	switch event := event.(type) {
	case Start:
		event.Job.start(&task{Enrollment: e, id: event.Task})
	case Cancel:
		e.cancel(event.Task)
	case Result:
		e.resume(event, func(w waiter) bool { return w.call == event.Call })
	case Probed:
		e.probed(event.By)
	case Directions:
		e.direct(event)
	case Learned:
		e.addServers(event.Servers)
	case LeaderChanged:
		e.raft = event
		e.leaderChanges++
	case RosterChanged:
		e.rosterChanges++
	case HealthChanged: // The waiters below read the new value.
	}
	for resumed := true; resumed; {
		resumed = e.resume(Result{}, func(w waiter) bool { return w.ready != nil && w.ready() })
	}
	return e.effects
}

func (e *Enrollment) emit(effect Effect) { e.effects = append(e.effects, effect) }

func (e *Enrollment) log(level slog.Level, message string, args ...any) {
	e.emit(Log{level, message, args})
}

// Report returns the latest report.
func (e *Enrollment) Report() Report { return e.report }

// Warnings returns Warning and SeedWarning as one text.
func (r Report) Warnings() string {
	if r.Warning != "" && r.SeedWarning != "" {
		return r.Warning + "; and " + r.SeedWarning
	}
	return r.Warning + r.SeedWarning
}

// editReport applies edit to the report, and reports whether that changed it.
func (e *Enrollment) editReport(edit func(*Report)) bool {
	before := e.report
	if edit(&e.report); e.report != before {
		e.emit(e.report)
	}
	return e.report != before
}

func (e *Enrollment) setReport(report Report) bool {
	return e.editReport(func(r *Report) { *r = report })
}

// reportWaiting reports what a node without a seat is waiting for, and logs it if it is new.
func (e *Enrollment) reportWaiting(reason string, unwanted bool) {
	if e.setReport(Report{Waiting: reason, Unwanted: unwanted}) {
		e.log(slog.LevelInfo, "waiting", "for", reason)
	}
}
