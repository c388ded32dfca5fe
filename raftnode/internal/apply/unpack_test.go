package apply

import (
	"bytes"
	"slices"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/wire"
)

// fullEntry sets every field that an entry can have.
func fullEntry() *wire.Entry {
	return &wire.Entry{Time: -7, Bundles: []*wire.Bundle{
		{Origin: 1 << 63, Proposer: "a", Commands: []*wire.Command{
			{Serial: 1 << 40, Service: 3, Body: []byte("body"), Key: []byte("key"), KeyTime: -1, Client: "é", Guard: &wire.Guard{Machine: true}},
			{},
		}},
		{Origin: 2, Proposer: "empty"},
		{Commands: []*wire.Command{{Serial: 9, Body: bytes.Repeat([]byte{0xff}, 300)}}},
	}}
}

// A field that is added to log.proto must be added to unpack.go, which would pass it over.
func TestUnpackKnowsEveryField(t *testing.T) {
	for m, known := range map[proto.Message]int{&wire.Entry{}: 2, &wire.Bundle{}: 3, &wire.Command{}: 7} {
		if d := m.ProtoReflect().Descriptor(); d.Fields().Len() != known {
			t.Errorf("%s has %d fields, and %d are unpacked", d.Name(), d.Fields().Len(), known)
		}
	}
}

func FuzzUnpackAgreesWithProtobuf(f *testing.F) {
	whole, err := proto.Marshal(fullEntry())
	if err != nil {
		f.Fatal(err)
	}
	for n := range 60 {
		f.Add(whole[:n])
	}
	f.Add(whole)
	f.Add(slices.Concat(whole, whole))
	// A known number with another type, and a group.
	f.Add(protowire.AppendFixed32(protowire.AppendTag(slices.Clone(whole), 1, protowire.Fixed32Type), 5))
	f.Add(protowire.AppendGroup(protowire.AppendTag(slices.Clone(whole), 2, protowire.StartGroupType), 2, whole))

	f.Fuzz(func(t *testing.T, data []byte) {
		var got unpacked
		if err := got.read(whole); err != nil { // Nothing of the entry before may show.
			t.Fatal(err)
		}
		err := got.read(data)
		var entry wire.Entry
		if proto.Unmarshal(data, &entry) != nil {
			return // It may yet be read: protobuf also checks that text is UTF-8.
		}
		var want []command
		for _, b := range entry.GetBundles() {
			for _, c := range b.GetCommands() {
				want = append(want, command{
					b.GetOrigin(), b.GetProposer(), c.GetSerial(), c.GetService(), c.GetBody(), c.GetKey(), c.GetKeyTime(), c.GetClient(), c.GetGuard(),
				})
			}
		}
		if err != nil || got.time != entry.GetTime() || !slices.EqualFunc(got.commands, want, sameCommand) {
			t.Fatalf("unpacked %+v, %v; want %v", got, err, &entry)
		}
	})
}

func sameCommand(a, b command) bool {
	return a.origin == b.origin && a.proposer == b.proposer && a.serial == b.serial && a.service == b.service &&
		bytes.Equal(a.body, b.body) && bytes.Equal(a.key, b.key) && a.keyTime == b.keyTime && a.client == b.client && proto.Equal(a.guard, b.guard)
}

func TestUnpackRefusesAnEntryThatIsCutShort(t *testing.T) {
	whole, err := proto.Marshal(fullEntry())
	if err != nil {
		t.Fatal(err)
	}
	for n := range whole {
		var u unpacked
		if got, want := u.read(whole[:n]), proto.Unmarshal(whole[:n], &wire.Entry{}); (got == nil) != (want == nil) {
			t.Errorf("the first %d bytes: got %v, want %v", n, got, want)
		}
	}
}
