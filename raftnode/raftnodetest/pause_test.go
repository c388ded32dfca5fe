package raftnodetest

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/lease/lock"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/client"
)

func TestAPausedLeaderDoesNothingAndThenFindsThatItWasDeposed(t *testing.T) {
	Run(t, func(t *testing.T, c *Cluster) {
		defer failIfUnsure(t)
		c.Found("a", "b", "c")
		old, ctx := c.Leader(), patient(t)
		sure(c.Node(old).KV().Put(ctx, "k", []byte("old")))
		c.Pause(old)
		time.Sleep(time.Millisecond)
		before := c.Node(old).Status()

		sure(c.Node(c.Leader()).KV().Put(ctx, "k", []byte("new")))
		read := make(chan kv.Entry, 1)
		go func() {
			entry, _ := c.Node(old).KV().Get(ctx, "k")
			read <- entry
		}()
		time.Sleep(5 * time.Second) // A leader that was only cut off would step down.
		if s := c.Node(old).Status(); s.State != raftnode.Leader || s.Term != before.Term || s.Applied != before.Applied || len(read) > 0 {
			t.Fatalf("the paused leader answered %d reads, and went from\n%+v to\n%+v", len(read), before, s)
		}

		c.Resume(old)
		if entry := <-read; string(entry.Value) != "new" {
			t.Errorf("a read that began during the pause gives %q", entry.Value)
		}
		if term := c.Node(old).Status().Term; term <= before.Term {
			t.Errorf("the resumed node is still in term %d", term)
		}
		c.Pause(c.Leader()) // The end of the test resumes it.
	})
}

// slowShelf takes a second over each command.
type slowShelf struct {
	shelf
	begun *atomic.Int32
}

func (s slowShelf) Apply(tx raftnode.Tx, command []byte) ([]byte, error) {
	s.begun.Add(1)
	time.Sleep(time.Second)
	return s.shelf.Apply(tx, command)
}

func TestAPausedNodeStartsNoApplyOfWhatIsCommitted(t *testing.T) {
	Run(t, func(t *testing.T, c *Cluster) {
		var begun atomic.Int32
		c.UseMachine(func(string) raftnode.Machine { return slowShelf{begun: &begun} })
		c.Found("a")
		done, ctx := make(chan error), patient(t)
		for _, item := range []string{"atlas", "bible"} {
			go func() {
				_, err := c.Node("a").Propose(ctx, []byte(item))
				done <- err
			}()
		}
		time.Sleep(time.Second / 2)
		c.Pause("a")
		if time.Sleep(5 * time.Second); begun.Load() != 1 {
			t.Errorf("%d commands have reached Apply, and one had before the pause", begun.Load())
		}
		c.Resume("a")
		if err := errors.Join(<-done, <-done); err != nil {
			t.Error(err)
		}
	})
}

func TestAPausedObserverLosesItsLockAndItsLateCommandIsFenced(t *testing.T) {
	Run(t, func(t *testing.T, c *Cluster) {
		defer failIfUnsure(t)
		c.UseMachine(newShelf)
		c.Found("a")
		node, ctx := c.Node("a"), patient(t)
		worker := c.Observer("worker", func(config *client.Config) { config.TTL = time.Second })
		session := sure(worker.Session(ctx))
		hold := sure(lock.NewMutex(worker.KV(), "m").Lock(ctx, session))

		c.Pause("worker")
		late := make(chan error, 1)
		go func() {
			_, err := worker.Propose(ctx, []byte("atlas"), client.WithFence(hold.Fence()))
			late <- err
		}()
		sure(lock.NewMutex(node.KV(), "m").Lock(ctx, sure(node.Leases().NewSession(ctx, time.Hour))))
		if len(late) > 0 {
			t.Fatalf("a call of the paused process has returned: %v", <-late)
		}

		c.Resume("worker")
		if session.State() == lease.Live {
			t.Error("the session is live after a pause that outlasted it")
		}
		wantRefusal(t, <-late, kv.ErrFenced)
		wantShelved(t, node, "")
		sure(0, worker.Ready(ctx))
	})
}

func TestAPausedNodeCanBeEndedAndStartedAgain(t *testing.T) {
	Run(t, func(t *testing.T, c *Cluster) {
		c.Found("a", "b", "c")
		for _, end := range []func(string){c.Kill, c.Crash, c.Stop} {
			name := c.Leader()
			c.Pause(name)
			time.Sleep(time.Second)
			began := time.Now()
			if end(name); time.Since(began) > 5*time.Second || slices.Contains(c.Running(), name) {
				t.Fatalf("after %v, %v are running", time.Since(began), c.Running())
			}
			c.Start(name)
			c.Ready(name)
		}
	})
}

func TestAPausedProcessKeepsItsConnectionsAndSendsNothing(t *testing.T) {
	for _, test := range []struct {
		name, want string
		end        func(*Cluster, string)
	}{{"resumed", "during", (*Cluster).Resume}, {"killed", "", (*Cluster).KillObserver}} {
		t.Run(test.name, func(t *testing.T) {
			Run(t, func(t *testing.T, c *Cluster) {
				defer failIfUnsure(t)
				listener := c.net.Attach("peer", c.copyOfHost("peer").ip).Listen(port)
				defer listener.Close()
				var dial func(context.Context, string) (net.Conn, error)
				c.Client("app", func(config *client.Config) { dial = config.Dial })
				near, far := sure(dial(t.Context(), c.Address("peer"))), sure(listener.Accept())
				receive := func(conn net.Conn) (string, error) {
					sure(0, conn.SetReadDeadline(time.Now().Add(time.Second)))
					data, err := io.ReadAll(conn)
					return string(data), err
				}

				sure(io.WriteString(near, "before"))
				c.Pause("app")
				sure(io.WriteString(far, "unread"))
				if got, _ := receive(near); got != "" {
					t.Errorf("the paused process read %q", got)
				}
				sure(io.WriteString(near, "during"))
				sure(0, near.Close())
				if got, err := receive(far); got != "before" || !errors.Is(err, os.ErrDeadlineExceeded) {
					t.Errorf("during the pause the peer got %q and %v", got, err)
				}
				test.end(c, "app")
				if got, err := receive(far); got != test.want || err != nil {
					t.Errorf("afterwards the peer got %q and %v, want %q and the end", got, err, test.want)
				}
			})
		})
	}
}

func TestIsolateHoldsAgainstHostsThatAreMadeLater(t *testing.T) {
	Run(t, func(t *testing.T, c *Cluster) {
		c.Found("a")
		reaches := func(host string) bool {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			return c.Client(host).Ready(ctx) == nil
		}
		c.Isolate("a", "inside")
		if outside, inside := reaches("outside"), reaches("inside"); outside || !inside {
			t.Errorf("a is reached from outside its partition: %v, and from inside: %v", outside, inside)
		}
		if c.Heal(); !reaches("later") {
			t.Error("a host that is made after Heal does not reach a")
		}
	})
}
