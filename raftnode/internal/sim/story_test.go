package sim

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

const (
	ms = time.Millisecond
	// timeout is every node's election timeout.
	timeout = time.Second
)

// story is everything that decides a run. It is written as YAML, so that a failure can be read,
// edited and kept as a test. A setting that is left out is off.
type story struct {
	// Seed decides every delay, loss and partial write, within the settings.
	Seed     uint64   `yaml:"seed"`
	Settings settings `yaml:",inline"`
	Steps    []step   `yaml:"steps"`
	// Until is when the steps end, and the checks of liveness begin.
	Until time.Duration `yaml:"until"`
}

// settings are the conditions that hold for a whole run.
type settings struct {
	Founders int `yaml:"founders"`
	// Seedless gives a lone founder no seeds after it has lost its disk, so only its peers' calls
	// can lead it back to its cluster.
	Seedless bool `yaml:"seedless,omitempty"`
	// Upgrade starts the founders at protocol 1. Each has the current protocol once it restarts.
	Upgrade bool `yaml:"upgrade,omitempty"`
	// Idle leaves out the machine's task, which keeps the leader appending empty entries.
	Idle bool `yaml:"idle,omitempty"`

	// KeepEntries is the length to which logs are truncated, or zero for no truncation. With
	// KeepNoMore, a leader keeps no more for a follower that needs them.
	KeepEntries int  `yaml:"keep_entries,omitempty"`
	KeepNoMore  bool `yaml:"keep_no_more,omitempty"`
	// KeepKeys is how many idempotency keys the cluster remembers, or zero for the real limit.
	KeepKeys uint64 `yaml:"keep_keys,omitempty"`
	// Outside keeps the ledger's state in "memory" or in a "database". KeepCommands is then the length
	// at which its journal is trimmed, or zero for never, and one in HookFailures of its snapshots and
	// restores fails.
	Outside      string `yaml:"outside,omitempty"`
	KeepCommands int    `yaml:"keep_commands,omitempty"`
	HookFailures int    `yaml:"fail_one_hook_in,omitempty"`
	// ShortReads has a log return one entry at a time, as if each were large.
	ShortReads bool `yaml:"short_reads,omitempty"`
	// SlowCommands has commands take long enough for the applier to commit between entries.
	SlowCommands bool `yaml:"slow_commands,omitempty"`
	// EagerReads gives the core each read at once, where the real driver would gather them.
	EagerReads bool `yaml:"eager_reads,omitempty"`

	Network latency `yaml:"network,omitempty,flow"`
	Disk    latency `yaml:"disk,omitempty,flow"`
	Applier latency `yaml:"applier,omitempty,flow"`
	// Scheduler is how late a process handles an event or a timer.
	Scheduler latency `yaml:"scheduler,omitempty,flow"`
	// Drift has each clock run up to 1% fast.
	Drift bool `yaml:"drift,omitempty"`

	// One message in so many is lost, delivered twice, or allowed to overtake others.
	Loss       int `yaml:"lose_one_in,omitempty"`
	Duplicates int `yaml:"duplicate_one_in,omitempty"`
	Reordering int `yaml:"reorder_one_in,omitempty"`
	// QueueLength is how many frames a link holds, or zero for no limit.
	QueueLength int `yaml:"queue_length,omitempty"`

	// FaultsStay has the run end with only a majority repaired. Otherwise every fault is removed.
	FaultsStay bool `yaml:"faults_stay,omitempty"`
}

type cutKind string

const (
	cutsDrop cutKind = "drop messages"
	// A firewall that refuses connections makes a running process look as if it had ended.
	cutsRefuse cutKind = "refuse connections"
)

// latency is a distribution of delays: up to Usual, and one time in OneIn up to Worst.
type latency struct {
	Usual time.Duration `yaml:"usual,omitempty"`
	Worst time.Duration `yaml:"worst,omitempty"`
	OneIn int           `yaml:"one_in,omitempty"`
}

// step is a fault or a call.
type step struct {
	// At is when the step is taken. If When is set, it waits from then on for that moment.
	At   time.Duration `yaml:"at"`
	When moment        `yaml:"when,omitempty"`
	// Skip is how often that moment passes first.
	Skip int    `yaml:"skip,omitempty"`
	Do   action `yaml:"do"`
	// Times repeats the step: at intervals of Every, or else each time that its moment comes.
	Times int           `yaml:"times,omitempty"`
	Every time.Duration `yaml:"every,omitempty"`
	// On is the host that a fault strikes, or that a call goes to. Other is a second host.
	On    target `yaml:"host,omitempty"`
	Other target `yaml:"other,omitempty"`
	// For is how long a fault lasts, or a caller waits for an answer. Zero is no limit, so
	// such a fault lasts until liveness is checked, and perhaps for good.
	For time.Duration `yaml:"for,omitempty"`
	// By is the delay that a fault adds, or the TTL of a lease.
	By time.Duration `yaml:"by,omitempty"`
	// Cuts says what a link that is cut does. By default it holds its messages, as TCP does.
	Cuts cutKind `yaml:"cuts,omitempty"`
	// Messages is the kind of message that a fault affects.
	Messages traffic `yaml:"messages,omitempty"`
	// Names are the members that a request is about.
	Names []string `yaml:"names,omitempty"`
	// Seed decides the rest, such as the key and the number of retries.
	Seed uint16 `yaml:"seed,omitempty"`
}

// action is a key of [faults] or of [calls].
type action string

// target is a host's name, or one of these.
type target string

const (
	theLeader target = "leader"   // The host that was elected in the highest term.
	aFollower target = "follower" // Any other that runs a replica.
	thatHost  target = "it"       // The host that reached the step's moment.
)

// moment is something that a host does, and that a step can wait for. Faults that strike at such
// moments find more than faults at random times do, because the states in between are brief.
type moment string

const (
	campaigns       moment = "it asks for votes"
	votes           moment = "it votes"
	isElected       moment = "it is elected"
	writes          moment = "it starts a write"
	acknowledges    moment = "it acknowledges entries"
	commits         moment = "it commits"
	forwards        moment = "it forwards a command"
	answers         moment = "it answers a write"
	reads           moment = "it starts a read"
	transfers       moment = "it transfers leadership"
	proposesChange  moment = "it proposes a change of members"
	commitsChange   moment = "it commits a change of members"
	entersJoint     moment = "it enters a joint configuration"
	leavesJoint     moment = "it leaves a joint configuration"
	sendsSnapshot   moment = "it sends a snapshot"
	installs        moment = "it installs a snapshot"
	storesIdentity  moment = "it stores its identity"
	admits          moment = "it admits a node"
	startsReplica   moment = "it starts a replica"
	proposesExpiry  moment = "it proposes an expiry"
	truncatesTheLog moment = "it truncates its log"
)

var moments = []moment{
	campaigns, votes, isElected, writes, acknowledges, commits, forwards, answers, reads, transfers, proposesChange, commitsChange,
	entersJoint, leavesJoint, sendsSnapshot, installs, storesIdentity, admits, startsReplica, proposesExpiry, truncatesTheLog,
}

// MarshalYAML puts a step on one line.
func (s step) MarshalYAML() (any, error) {
	type fields step
	node := &yaml.Node{}
	err := node.Encode(fields(s))
	node.Style = yaml.FlowStyle
	return node, err
}

func (s step) String() string { return strings.TrimSpace(toYAML(s)) }

func (s story) String() string { return toYAML(s) }

func toYAML[T story | step](value T) string {
	text, err := yaml.Marshal(value)
	if err != nil {
		panic(err)
	}
	return string(text)
}

func sortedKeys[K cmp.Ordered, V any](m map[K]V) []K { return slices.Sorted(maps.Keys(m)) }
