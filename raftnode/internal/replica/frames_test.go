package replica

import (
	"math"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// FuzzFrames checks that no frame of the replica's own protocol stops a leader or
// a follower. Raft's messages are for package core's FuzzValidate, and commands for the services. A wrong
// digest is meant to stop a replica.
func FuzzFrames(f *testing.F) {
	for _, n := range []uint64{2, math.MaxUint64} {
		inquiry := &wire.Inquiry{Term: 2, Origin: n, Sent: n, Round: n}
		encoded, _ := proto.Marshal(&wire.Parcel{Frames: []*wire.Frame{
			{},
			{Kind: &wire.Frame_Forward{Forward: &wire.Forward{Term: 2, Number: 1, Bundle: &wire.Bundle{Origin: n}}}},
			{Kind: &wire.Frame_Inquiry{Inquiry: inquiry}},
			{Kind: &wire.Frame_Receipt{Receipt: &wire.Receipt{Inquiry: inquiry, Taken: n}}},
			{Kind: &wire.Frame_Pulse{Pulse: &wire.Pulse{Term: 2, Applied: n, AppliedTerm: n, Commit: n, Seats: []*wire.Observation{{Seat: n}}}}},
			{Kind: &wire.Frame_Handover{Handover: &wire.Handover{Term: 2, To: n}}},
		}})
		f.Add(encoded)
	}
	f.Fuzz(func(t *testing.T, encoded []byte) {
		parcel := &wire.Parcel{}
		if proto.Unmarshal(encoded, parcel) != nil {
			return
		}
		for _, frame := range parcel.GetFrames() {
			if _, raft := frame.GetKind().(*wire.Frame_Raft); raft || len(frame.GetForward().GetBundle().GetCommands()) > 0 {
				return
			}
			if frame.GetDigests() != nil || frame.GetPulse().GetDigests() != nil {
				return
			}
		}
		bubble.Run(t, func(t *testing.T) {
			g := newGroup(t, rsm.Configuration{Voters: seats{1, 2}})
			must(t, g.members[1].Receive(t.Context(), 2, parcel.GetFrames()))
			must(t, g.members[2].Receive(t.Context(), 1, parcel.GetFrames()))
			time.Sleep(time.Second)
			_, err := g.members[1].send("add", "")
			must(t, err)
			g.members[2].wantCount(1)
		})
	})
}
