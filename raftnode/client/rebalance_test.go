package client

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/transport"
)

func TestCallInProgressOutlastsAMoveAndThenTheOldConnectionCloses(t *testing.T) {
	for name, c := range map[string]struct {
		end  func(old *fake, answer chan struct{})
		want string
	}{
		"the old server answers":     {func(_ *fake, answer chan struct{}) { close(answer) }, "a"},
		"the old server goes silent": {func(old *fake, _ chan struct{}) { old.change(silent) }, "b"},
		"the old server shuts down":  {func(old *fake, _ chan struct{}) { old.change(unfit(rsm.ErrClosed)) }, "b"},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				old := w.serve("a")
				w.serve("b", func(f *fake) { f.beacon.HasRoom = true })
				w.serve("full")
				client, conn := w.connect(Config{}, "a")
				w.servedBy(conn, "a", time.Second)
				from, _ := client.tracker.pick(false)

				answer := make(chan struct{})
				old.change(behaving(func(ctx context.Context) error {
					select {
					case <-answer:
					case <-ctx.Done():
					}
					return ctx.Err()
				}))
				var call sync.WaitGroup
				call.Go(func() {
					if got, err := conn.Query(w.within(time.Minute), rsm.Query{}); string(got) != c.want {
						t.Errorf("the call was answered by %q, %v", got, err)
					}
				})
				synctest.Wait()
				move := func(address string) bool {
					return client.tracker.tryMove(t.Context(), from.link, address, func(context.Context, *transport.Conn) error { return nil })
				}
				if move("full:7400") || !move("b:7400") {
					t.Error("it should move to the server that has room, and only there")
				}
				w.servedBy(conn, "b", time.Second)
				time.Sleep(10 * time.Second)
				c.end(old, answer)
				call.Wait()
				if from.link.life.Err() == nil {
					t.Error("the old connection is still open")
				}
			})
		})
	}
}
