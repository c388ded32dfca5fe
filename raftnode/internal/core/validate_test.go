package core

import (
	"errors"
	"log/slog"
	"testing"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/raftnode/internal/raftconf"
)

// harmful are messages to seat 1, in term 5 with 10 entries, that Raft would
// panic at or be misled by.
var harmful = []string{
	`type: MsgProp from: 2 to: 1 term: 5`,
	`type: MsgTransferLeader from: 2 to: 1 term: 5`,
	`type: MsgStorageApplyResp from: 2 to: 1 term: 5`,
	`type: MsgHup from: 2 to: 1 term: 5`,
	`type: MsgVote from: 2 to: 1`,
	`type: MsgVote from: 1 to: 1 term: 6`,
	`type: MsgVote from: 3 to: 1 term: 6`,
	`type: MsgVote from: 2 to: 3 term: 6`,
	`type: MsgApp from: 2 to: 1 term: 5 index: 10 logTerm: 4 entries { Index: 12 Term: 5 }`,
	`type: MsgApp from: 2 to: 1 term: 5 index: 10 logTerm: 4 entries { Index: 11 Term: 3 }`,
	`type: MsgApp from: 2 to: 1 term: 5 index: 10 logTerm: 4 entries { Index: 11 Term: 6 }`,
	`type: MsgApp from: 2 to: 1 term: 5 index: 20 commit: 20`,
	`type: MsgAppResp from: 2 to: 1 term: 5 index: 11`,
	`type: MsgHeartbeat from: 2 to: 1 term: 5 commit: 11`,
	`type: MsgHeartbeatResp from: 2 to: 1 term: 5 context: "abc"`,
	`type: MsgHeartbeatResp from: 2 to: 1 term: 5 context: "\001\0\0\0\0\0\0\0"`,
	`type: MsgReadIndex from: 2 to: 1`,
	`type: MsgReadIndex from: 2 to: 1 term: 5 entries {}`,
	`type: MsgSnap from: 2 to: 1 term: 5`,
	`type: MsgSnap from: 2 to: 1 term: 5 snapshot { metadata { index: 20 term: 5 conf_state { voters: 1 learners: 1 } } }`,
}

var harmless = []string{
	`type: MsgVote from: 2 to: 1 term: 6`,
	`type: MsgApp from: 2 to: 1 term: 5 index: 10 logTerm: 4 entries { Index: 11 Term: 5 }`,
	`type: MsgAppResp from: 2 to: 1 term: 5 index: 10`,
	`type: MsgHeartbeat from: 2 to: 1 term: 4 commit: 11`,
	`type: MsgReadIndex from: 2 to: 1 entries { Data: "read" }`,
	`type: MsgSnap from: 2 to: 1 term: 5 snapshot { metadata { index: 20 term: 5 conf_state { voters: [1, 2] } } }`,
}

func message(tb testing.TB, text string) *pb.Message {
	m := &pb.Message{}
	if err := prototext.Unmarshal([]byte(text), m); err != nil {
		tb.Fatal(err)
	}
	return m
}

func TestValidationAcceptsOnlyWhatRaftCanTake(t *testing.T) {
	g := messageLimits{self: 1, term: 5, lastIndex: 10}
	for _, text := range harmful {
		m := message(t, text)
		if err := g.validate(2, m); err == nil || errors.Is(err, ErrRolledBack) != (m.GetType() == pb.MsgHeartbeat) {
			t.Errorf("%s gave %v", text, err)
		}
	}
	for _, text := range harmless {
		if err := g.validate(2, message(t, text)); err != nil {
			t.Errorf("%s gave %v", text, err)
		}
	}
}

// FuzzValidate checks that Raft, as follower or leader, panics at nothing that
// validate accepts.
func FuzzValidate(f *testing.F) {
	for _, text := range append(harmless, harmful...) {
		encoded, _ := proto.Marshal(message(f, text))
		f.Add(encoded, false)
		f.Add(encoded, true)
	}
	f.Fuzz(func(t *testing.T, encoded []byte, leading bool) {
		m := &pb.Message{}
		if proto.Unmarshal(encoded, m) != nil {
			return
		}
		node, g := fuzzedNode(t, leading)
		if g.validate(rsm.Seat(m.GetFrom()), m) == nil {
			_ = node.Step(m)
			node.Ready()
		}
	})
}

func fuzzedNode(t *testing.T, leading bool) (*raft.RawNode, messageLimits) {
	log := raft.NewMemoryStorage()
	must(t, log.ApplySnapshot(&pb.Snapshot{Metadata: &pb.SnapshotMetadata{
		Index: new(uint64(10)), Term: new(uint64(4)), ConfState: raftconf.ToConfState(three),
	}}))
	must(t, log.SetHardState(&pb.HardState{Term: new(uint64(4)), Commit: new(uint64(10))}))
	node, err := raft.NewRawNode(&raft.Config{
		ID: 1, ElectionTick: 10, HeartbeatTick: 1, Storage: log, MaxSizePerMsg: 1 << 20, MaxInflightMsgs: 8,
		Logger: raftLogger{slog.New(slog.DiscardHandler)},
	})
	must(t, err)
	if !leading {
		return node, messageLimits{self: 1, term: 4, lastIndex: 10}
	}
	must(t, node.Campaign())
	node.Advance(node.Ready())
	must(t, node.Step(message(t, `type: MsgVoteResp from: 2 to: 1 term: 5`)))
	return node, messageLimits{self: 1, term: 5, lastIndex: 11}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type seats = []rsm.Seat

var three = rsm.Configuration{Voters: seats{1, 2, 3}}
