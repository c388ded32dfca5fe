package enroll

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"net"
	"testing"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease/leasesvc"
	"github.com/quorate/quorate/membership/membersvc"
	"github.com/quorate/quorate/raftnode/internal/enroll/fsm"
	"github.com/quorate/quorate/storage"
	"github.com/quorate/quorate/transport"
)

// A lone node founds once its probe of a caller has failed. A probe that fails only because
// the node is closing must not count.
func TestNodeThatIsClosedWhileProbingACallerDoesNotFound(t *testing.T) {
	store, err := storage.Open(t.TempDir(), storage.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = store.Close() }()
	health := func() (rsm.Health, <-chan struct{}) { return rsm.Health{}, nil }

	// The probe's result races with the job's cancellation, so try many times.
	for range 200 {
		ctx, cancel := context.WithCancel(t.Context())
		e := New(fsm.Config{
			Claim:           &wire.Claim{Name: "a", NameKey: "a", Address: "127.0.0.1:1"},
			ElectionTimeout: time.Hour, Rand: rand.New(rand.NewPCG(1, 2)),
		}, Parts{
			Store: store, Members: membersvc.New(health, leasesvc.New(), nil), Health: health,
			Logger: slog.New(slog.DiscardHandler), Changed: &rsm.Signal{},
			Network: transport.Network{Dial: func(context.Context, string) (net.Conn, error) {
				cancel()
				return nil, context.Canceled
			}},
		})
		e.AnswerProbe(&wire.Standing{Claim: &wire.Claim{Address: "127.0.0.1:2"}, Seat: 2, Cluster: &wire.Cluster{Id: []byte("former")}})
		done := e.Run(ctx, fsm.Seek{})
		cancel()
		if id := store.Identity(); !errors.Is(done.Err, context.Canceled) || id.Seat != 0 {
			t.Fatalf("the job ended with %v, and the node stored %+v", done.Err, id)
		}
	}
}
