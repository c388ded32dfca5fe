package transport

import (
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/wire"
)

func raftFrame(body string) *wire.Frame {
	return &wire.Frame{Kind: &wire.Frame_Raft{Raft: []byte(body)}}
}

func newQueue() *sendQueue { return &sendQueue{pushed: make(chan struct{}, 1)} }

func TestDataKeepsItsOrderBehindOtherFrames(t *testing.T) {
	forward := func() *wire.Frame { return &wire.Frame{Kind: &wire.Frame_Forward{Forward: &wire.Forward{}}} }
	first, second, inquiry := forward(), forward(), &wire.Frame{Kind: &wire.Frame_Inquiry{Inquiry: &wire.Inquiry{}}}
	large, a, b := raftFrame(strings.Repeat("x", parcelBytes)), raftFrame("a"), raftFrame("b")
	q := newQueue()
	for _, frame := range []*wire.Frame{first, large, inquiry, a, second} {
		kind := dataStream
		if frame.GetRaft() != nil {
			kind = controlStream
		}
		q.push(frame, kind)
	}
	if got := q.take(); !slices.Equal(got, []*wire.Frame{large}) {
		t.Fatalf("the first parcel has %d frames; want only the one that fills it", len(got))
	}
	q.push(b, controlStream)
	if got, want := q.take(), []*wire.Frame{a, b, first, inquiry, second}; !slices.Equal(got, want) || !q.empty() {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestQueueIsBoundedInFramesAndInBytes(t *testing.T) {
	large := raftFrame(strings.Repeat("x", 1<<20))
	for frame, fit := range map[*wire.Frame]int{raftFrame("x"): maxQueuedFrames, large: maxQueuedBytes / proto.Size(large)} {
		q := newQueue()
		fill := func() (n int) {
			for n <= fit && q.push(frame, dataStream) {
				n++
			}
			return n
		}
		if n := fill(); n != fit {
			t.Errorf("an empty queue accepted %d frames, want %d", n, fit)
		}
		if taken, n := len(q.take()), fill(); n != taken {
			t.Errorf("taking %d frames made room for %d", taken, n)
		}
		if q.clear(); fill() != fit {
			t.Error("a cleared queue is not empty")
		}
	}
}
