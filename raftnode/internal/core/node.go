package core

import (
	"cmp"
	"log/slog"
	"math/rand/v2"
	"time"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/raftnode/internal/raftconf"
	"github.com/quorate/quorate/raftnode/internal/trace"
)

// TicksPerTimeout is the number of heartbeats in an election timeout.
const TicksPerTimeout = 10

// stalledTicks is how long work must have stood still before a replica reports [Trouble].
const stalledTicks = 2 * TicksPerTimeout

const (
	maxMessageBytes  = 1 << 20
	maxInflight      = 256
	maxInflightBytes = 16 << 20
	// MaxApplyingBytes bounds the entries that wait for the applier.
	MaxApplyingBytes = 16 << 20
)

// Config configures a [Core].
type Config struct {
	Seat rsm.Seat
	// Name is the node's name, which its commands carry.
	Name string
	// Origin identifies this run of the replica in its commands. It must differ from that of
	// every other run, on any node.
	Origin          uint64
	ElectionTimeout time.Duration
	Retention       Retention

	Log Log
	// Applied, Configuration and Cursor describe the stored state when the replica starts: its last
	// entry, its voters and learners, and its position, cluster time and digest.
	Applied       EntryID
	Configuration rsm.Configuration
	Cursor        *wire.Cursor

	// Rand is the source of election timeouts.
	Rand *rand.Rand
	// NameOf returns the name of the member that has a seat, for error messages, or "" if it is
	// unknown.
	NameOf func(rsm.Seat) string
	// Priorities returns which seats should lead, as of the applied state, in a map that the caller may
	// change. The core follows it in elections and when a leader gives way. Moving leadership from a
	// leader that works is left to the membership service.
	Priorities func() rsm.Priorities
	Logger     *slog.Logger
	Trace      trace.Func
}

// Log reads the synced part of the Raft log. Its first four methods are those of [raft.Storage].
type Log interface {
	FirstIndex() (uint64, error)
	LastIndex() (uint64, error)
	Term(index uint64) (uint64, error)
	Entries(lo, hi, maxSize uint64) ([]*pb.Entry, error)
	HardState() *pb.HardState
	// Tail returns the first index of the longest suffix of the log that has at most the given
	// number of entries and of bytes.
	Tail(entries int, bytes int64) uint64
}

// node is the state that the parts of a [Core] share.
type node struct {
	Config
	raft *raft.RawNode
	// now is the time of the present step, and out gathers its effects.
	now time.Time
	out Effects
	// err, once set, ends the replica.
	err error

	// These are as of Raft's last Ready. LastIndex includes entries that are not yet synced.
	role                    raft.StateType
	leaderSeat              rsm.Seat
	term, commit, lastIndex uint64
	// readCounter is the highest ReadIndex counter that this node has sent in a heartbeat in this
	// term. A response with a higher one is invalid.
	readCounter uint64

	// These are as of the applier's last report.
	applied     EntryID
	appliedTime rsm.Time
	config      rsm.Configuration
	configIndex uint64 // At or after the last change of configuration.

	// roundTrip is how long the network takes to reach the leader and a quorum, and to bring back their
	// answers. It is zero until [pings] has measured it. It affects only timing.
	roundTrip time.Duration

	lag lag
	// disputed says that this replica's state may differ from the majority's. Suspended is set once
	// that has lasted an election timeout, and is the error with which the replica then refuses
	// calls.
	disputed  bool
	suspended error
}

func newNode(config Config) (*node, error) {
	n := &node{
		Config: config, applied: config.Applied, appliedTime: rsm.Time(config.Cursor.GetTime()),
		config: config.Configuration, configIndex: config.Applied.Index,
	}
	var err error
	if n.lastIndex, err = n.Log.LastIndex(); err != nil {
		return nil, err
	}
	n.term, n.commit = n.Log.HardState().GetTerm(), n.Log.HardState().GetCommit()
	n.raft, err = raft.NewRawNode(&raft.Config{
		ID:                        uint64(n.Seat),
		ElectionTick:              TicksPerTimeout,
		HeartbeatTick:             1,
		Storage:                   raftStorage{n.Log, n},
		Applied:                   n.applied.Index,
		AsyncStorageWrites:        true,
		MaxSizePerMsg:             maxMessageBytes,
		MaxCommittedSizePerReady:  MaxApplyingBytes,
		MaxInflightMsgs:           maxInflight,
		MaxInflightBytes:          maxInflightBytes,
		CheckQuorum:               true,
		PreVote:                   true,
		StepDownOnRemoval:         true,
		DisableProposalForwarding: true,
		Logger:                    raftLogger{n.Logger},
		// MaxUncommittedEntriesSize is unset, because Raft would drop proposals past it.
		// The leader limits the number of uncommitted entries instead.
	})
	return n, err
}

// raftStorage is Raft's view of the log and of the applied state.
type raftStorage struct {
	Log
	n *node
}

func (s raftStorage) InitialState() (*pb.HardState, *pb.ConfState, error) {
	return s.HardState(), raftconf.ToConfState(s.n.config), nil
}

// Snapshot returns only metadata. The driver reads the data when it sends the snapshot.
func (s raftStorage) Snapshot() (*pb.Snapshot, error) {
	return raftconf.Snapshot(s.n.applied.Index, s.n.applied.Term, raftconf.ToConfState(s.n.config)), nil
}

func (n *node) heartbeat() time.Duration { return n.ElectionTimeout / TicksPerTimeout }

// inDoubt reports whether this replica may have diverged from the majority. If so, it must not
// propose entries, answer linearizable reads or send snapshots.
func (n *node) inDoubt() bool { return n.disputed || n.suspended != nil }

func (n *node) fail(err error) { n.err = cmp.Or(n.err, err) }

// stepRaft gives Raft a message. Raft refuses only responses from seats that have left the
// configuration, which is harmless.
func (n *node) stepRaft(m *pb.Message) { _ = n.raft.Step(m) }

func (n *node) reply(r Reply) { n.out.Replies = append(n.out.Replies, r) }
func (n *node) assign(j Job)  { n.out.Jobs = append(n.out.Jobs, j) }

// wakeAt asks for a step no later than t, unless t is zero.
func (n *node) wakeAt(t time.Time) {
	if !t.IsZero() && t.Before(n.out.WakeAt) {
		n.out.WakeAt = t
	}
}

// due reports whether a timer is set and has expired.
func (n *node) due(t time.Time) bool { return !t.IsZero() && !n.now.Before(t) }

func (n *node) send(to rsm.Seat, frame *wire.Frame) {
	n.out.Send = append(n.out.Send, Envelope{To: to, Frame: frame})
}

func (n *node) sendData(to rsm.Seat, frame *wire.Frame) {
	n.out.Send = append(n.out.Send, Envelope{To: to, Frame: frame, Data: true})
}

func (n *node) sendRaft(m *pb.Message) {
	if counter, ok := readCounterOf(m); ok && m.GetType() == pb.MsgHeartbeat && m.GetTerm() == n.term {
		n.readCounter = max(n.readCounter, counter)
	}
	encoded, err := proto.Marshal(m)
	n.fail(err)
	frame := &wire.Frame{Kind: &wire.Frame_Raft{Raft: encoded}}
	n.out.Send = append(n.out.Send, Envelope{To: rsm.Seat(m.GetTo()), Frame: frame, Data: m.GetType() == pb.MsgApp})
}

// broadcast sends a frame to every other seat of the configuration.
func (n *node) broadcast(frame *wire.Frame) {
	for _, seat := range n.config.Seats() {
		if seat != n.Seat {
			n.send(seat, frame)
		}
	}
}
