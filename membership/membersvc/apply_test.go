package membersvc

import (
	"errors"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/rsm/rsmtest"
	"github.com/quorate/quorate/internal/wire"
)

func TestANewerClientsFieldIsRefusedAtAnyDepth(t *testing.T) {
	ref := &wire.MembershipRef{Name: "a", NameKey: "a"}
	request := &wire.MembershipRequest{Kind: wire.MembershipRequest_ADD, Key: "k", Members: []*wire.MembershipRef{ref}}
	command := &wire.MembershipCommand{Kind: &wire.MembershipCommand_Request{Request: request}}
	check := func() error {
		body, err := proto.Marshal(command)
		if err != nil {
			t.Fatal(err)
		}
		return rsmtest.CheckRemote(new(Service), body)
	}
	if err := check(); err != nil {
		t.Fatal(err)
	}
	for _, m := range []proto.Message{command, request, ref} {
		m.ProtoReflect().SetUnknown(protowire.AppendVarint(protowire.AppendTag(nil, 99, protowire.VarintType), 1))
		if err := check(); !errors.Is(err, rsm.ErrInvalid) {
			t.Errorf("a new field in %T: %v", m, err)
		}
		m.ProtoReflect().SetUnknown(nil)
	}
}
