package transport

import (
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/handshake"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

const removedSeat = 9

func tombstones(seat rsm.Seat) *wire.Tombstone {
	if seat == removedSeat {
		return &wire.Tombstone{Seat: removedSeat}
	}
	return nil
}

func helloFrom(seat uint64) *wire.Hello {
	return &wire.Hello{
		Protocol: wire.Protocol, Seat: seat, Recipient: 1, Nonce: seat, Address: "localhost:1",
		Cluster: &wire.Cluster{Id: []byte("ours"), Epoch: &wire.Epoch{Number: 1, Salt: 7}},
	}
}

func TestHandshakeRefusesWhoeverDoesNotBelong(t *testing.T) {
	for _, test := range []struct {
		why  string
		edit func(*wire.Hello)
	}{
		{"protocol", func(h *wire.Hello) { h.Protocol = 0 }},
		{"belongs to cluster", func(h *wire.Hello) { h.Cluster.Id = []byte("theirs") }},
		{"epoch", func(h *wire.Hello) { h.Cluster.Epoch.Number++ }},
		{"epoch", func(h *wire.Hello) { h.Cluster.Epoch.Salt++ }},
		{"not seat 3", func(h *wire.Hello) { h.Recipient = 3 }},
		{"has seat 1", func(h *wire.Hello) { h.Seat = 1 }},
		{"no seat", func(h *wire.Hello) { h.Seat = 0 }},
		{"wildcard", func(h *wire.Hello) { h.Address = "0.0.0.0:1" }},
		{"dropped", func(h *wire.Hello) { h.Seat, h.Recipient = removedSeat, 3 }},
	} {
		hello := helloFrom(2)
		test.edit(hello)
		err := handshake.Check(helloFrom(1), hello, tombstones)
		if err == nil || !strings.Contains(err.Error(), test.why) || (handshake.Refusal(err).GetTombstone() != nil) != (test.why == "dropped") {
			t.Errorf("%v gave %v; want it to mention %q", hello, err, test.why)
		}
	}
	if err := handshake.Check(helloFrom(1), helloFrom(1000), tombstones); err != nil {
		t.Errorf("a seat that this node has not heard of was refused: %v", err)
	}
}

func FuzzHandshake(f *testing.F) {
	for _, seat := range []uint64{1, 2, removedSeat} {
		encoded, _ := proto.Marshal(helloFrom(seat))
		f.Add(encoded)
	}
	f.Fuzz(func(t *testing.T, encoded []byte) {
		self, hello := helloFrom(1), &wire.Hello{}
		if proto.Unmarshal(encoded, hello) != nil || handshake.Check(self, hello, tombstones) != nil {
			return
		}
		if seat := hello.GetSeat(); !self.GetCluster().Same(hello.GetCluster()) || hello.GetRecipient() != 1 || seat <= 1 || seat == removedSeat {
			t.Fatalf("admitted %v", hello)
		}
	})
}
