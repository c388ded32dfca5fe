package membersvc

import (
	"context"
	"testing"
	"time"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/leasesvc"
)

// downObserver adds an observer and revokes its lease.
func (c *cluster) downObserver(name string, pruneAfter time.Duration) *wire.ObserverJoin {
	j := newJoin(name)
	j.PruneAfter = int64(pruneAfter)
	c.must(leasesvc.NewManager(c.log).Revoke(context.Background(), lease.ID(c.observer(j).GetLease())))
	return j
}

func TestPrunerWaitsOnTheClusterClockOnlyWhileAnObserverIsDown(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		c := newCluster(t, "a")
		task := c.service.Lead(leadership(1))[1]
		expect := func(event rsm.TaskEvent, due time.Duration, request bool) *rsm.TaskRequest {
			t.Helper()
			effects, err := task.Step(c.moment(), event)
			if c.must(err); effects.ClockDue != rsm.Time(due) || (effects.Request != nil) != request || !effects.WakeAt.IsZero() {
				t.Fatalf("got %+v, want the clock due at %v, and a request: %t", effects, due, request)
			}
			return effects.Request
		}
		prune := func(r *rsm.TaskRequest, left int) {
			t.Helper()
			_, err := c.conn.Propose(t.Context(), rsm.Command{Service: rsm.Membership, Body: r.Command})
			if c.must(err); len(c.service.observers.byKey) != left {
				t.Fatalf("%d observers are left, want %d", len(c.service.observers.byKey), left)
			}
		}
		c.observer(newJoin("up"))
		expect(rsm.StateChanged{}, 0, false)

		late, early := c.downObserver("late", time.Hour), c.downObserver("early", time.Second)
		for _, name := range numberedNames("n", maxPruned+1) {
			c.downObserver(name, time.Minute)
		}
		expect(rsm.StateChanged{}, time.Second, false)
		c.observer(early)
		expect(rsm.StateChanged{}, time.Minute, false)
		c.must(c.service.Load(rsm.NewView(c.log.State(), rsm.Membership, 0)))
		expect(rsm.StateChanged{}, time.Minute, false)

		// It makes one request at a time, and waits after one that fails.
		time.Sleep(time.Minute)
		expect(rsm.StateChanged{}, 0, true)
		expect(rsm.StateChanged{}, 0, false)
		expect(rsm.RequestDone{Err: rsm.ErrOverloaded}, time.Minute+electionTimeout, false)
		time.Sleep(electionTimeout)
		prune(expect(rsm.StateChanged{}, 0, true), 4)
		prune(expect(rsm.RequestDone{}, 0, true), 3)
		expect(rsm.RequestDone{}, time.Hour, false)

		c.observer(late)
		expect(rsm.StateChanged{}, 0, false)
	})
}
