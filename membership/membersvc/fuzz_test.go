package membersvc

import (
	"context"
	"errors"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/rsm/rsmtest"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/membership/internal/protocol"
)

// busyCluster has a tombstone, a succession and a replacement under way.
func busyCluster(t tester) *cluster {
	c, ctx := newCluster(t, "a", "b", "c", "gone"), context.Background()
	c.started(c.Remove(ctx, "gone", membership.WithKey("ended")))
	c.run()
	c.started(c.Replace(ctx, "c", "d", membership.WithKey("running")))
	c.wipe("b")
	c.must(c.join("b"))
	return c
}

func encoded(t tester, m proto.Message) []byte {
	body, err := proto.Marshal(m)
	if err != nil {
		t.Fatalf("%v", err)
	}
	return body
}

func sampleRequests() (requests []*wire.MembershipRequest) {
	for kind, names := range map[wire.MembershipRequest_Kind][]string{
		wire.MembershipRequest_ADD: {"e"}, wire.MembershipRequest_ADD_LEARNER: {"gone"}, wire.MembershipRequest_REMOVE: {someID}, wire.MembershipRequest_PROMOTE: {"d"}, wire.MembershipRequest_DEMOTE: {"a"},
		wire.MembershipRequest_REPLACE: {"d", "e"}, wire.MembershipRequest_SET: {"a", "e"},
	} {
		requests = append(requests, newRequest(kind, names...))
	}
	return requests
}

// FuzzCheckThenApply shows that nothing a client can get into the log stops a
// node, or leaves a state that does not load as it was.
func FuzzCheckThenApply(f *testing.F) {
	cancel := encoded(f, &wire.MembershipCommand{Kind: &wire.MembershipCommand_Cancel{Cancel: "running"}})
	f.Add(cancel, encoded(f, &wire.MembershipCommand{Kind: &wire.MembershipCommand_Policy{Policy: protocol.Policy{Voters: 1}.Encode()}}))
	f.Add(encoded(f, joinCommand(newJoin("e"))), encoded(f, joinCommand(newJoin("E"))))
	for _, r := range sampleRequests() {
		f.Add(encoded(f, &wire.MembershipCommand{Kind: &wire.MembershipCommand_Request{Request: r}}), cancel)
	}
	f.Fuzz(func(t *testing.T, first, second []byte) {
		c := busyCluster(t)
		for _, command := range [][]byte{first, second} {
			if rsmtest.Describe(c.service, command) == "" {
				t.Error("the command has no description")
			}
			if rsmtest.CheckRemote(c.service, command) != nil {
				continue
			}
			// The log panics at any error but a rejection.
			if _, err := c.conn.Propose(t.Context(), rsm.Command{Service: rsm.Membership, Body: command}); !rsm.IsRejection(err) {
				c.must(err)
			}
			c.run()
		}
		before := memory(c.service)
		c.must(c.service.Load(rsm.NewView(c.log.State(), rsm.Membership, 0)))
		if c.must(c.state().checkGoal()); memory(c.service) != before {
			t.Errorf("a restart changed memory from\n%s\nto\n%s", before, memory(c.service))
		}
	})
}

// FuzzReads shows that no query or watch panics or changes anything.
func FuzzReads(f *testing.F) {
	for _, r := range sampleRequests() {
		f.Add(encoded(f, &wire.MembershipQuery{Kind: &wire.MembershipQuery_DryRun{DryRun: r}}))
		f.Add(encoded(f, &wire.MembershipQuery{Kind: &wire.MembershipQuery_CanStop{CanStop: &wire.MembershipRefs{Members: r.GetMembers()}}}))
	}
	f.Add(encoded(f, &wire.MembershipWatch{Kind: &wire.MembershipWatch_Roster{Roster: &wire.MembershipPosition{Revision: 1, Index: 1}}}))
	f.Fuzz(func(t *testing.T, request []byte) {
		c := busyCluster(t)
		before := memory(c.service)
		ctx, stop := context.WithCancel(t.Context())
		stop()
		_, queryErr := c.service.Query(rsm.NewView(c.log.State(), rsm.Membership, 0), request)
		watchErr := c.service.Watch(ctx, request, nil, nil, func([]byte) error { return nil })
		if memory(c.service) != before {
			t.Errorf("a read changed the state (%v, %v)", queryErr, watchErr)
		}
	})
}

func TestClientsCannotSpeakForMembersOrTheLeader(t *testing.T) {
	c := newCluster(t, "a")
	reassign := &wire.MembershipRequest{Kind: wire.MembershipRequest_REASSIGN, Key: "k"}
	for _, command := range []*wire.MembershipCommand{
		{},
		{Kind: &wire.MembershipCommand_Admission{Admission: &wire.MembershipAdmission{Claim: c.blank("b")}}},
		{Kind: &wire.MembershipCommand_Step{Step: &wire.MembershipStep{}}},
		{Kind: &wire.MembershipCommand_Pruning{Pruning: &wire.ObserverPruning{}}},
		{Kind: &wire.MembershipCommand_Advice{Advice: &wire.MembershipAdvice{Request: reassign}}},
		{Kind: &wire.MembershipCommand_Request{Request: reassign}},
	} {
		if err := rsmtest.CheckRemote(c.service, encoded(t, command)); !errors.Is(err, rsm.ErrInvalid) {
			t.Errorf("Check(%v) = %v", command, err)
		}
	}
}

func TestCommandOfANewerVersionStopsTheNode(t *testing.T) {
	c := newCluster(t, "a")
	for _, command := range []*wire.MembershipCommand{{}, {Kind: &wire.MembershipCommand_Request{Request: &wire.MembershipRequest{Kind: 99}}}} {
		_, err := c.service.Apply(rsm.Begin(c.log.State()).Tx(rsm.Membership), encoded(t, command))
		if !errors.Is(err, errUnknownKind) || rsm.IsRejection(err) {
			t.Errorf("Apply(%v) = %v", command, err)
		}
	}
}
