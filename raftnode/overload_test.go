package raftnode_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/internal/wire/rpc"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/client"
)

// flood counts the outcomes of concurrent writes.
type flood struct {
	t     *testing.T
	value []byte
	wg    sync.WaitGroup

	mu                          sync.Mutex
	served, inDoubt, turnedAway int
}

func (f *flood) put(ctx context.Context, store *kv.Manager) {
	f.wg.Go(func() {
		_, err := store.Put(ctx, "k", f.value)
		f.mu.Lock()
		defer f.mu.Unlock()
		switch {
		case err == nil:
			f.served++
		case !errors.Is(err, context.DeadlineExceeded):
			f.t.Errorf("a write failed before its deadline: %v", err)
		case errors.Is(err, raftnode.ErrOverloaded) != strings.Contains(err.Error(), "is overloaded"):
			f.t.Errorf("the error's words and ErrOverloaded disagree: %v", err)
		case errors.Is(err, client.ErrOverloaded):
			f.turnedAway++
		case errors.Is(err, raftnode.ErrOutcomeUnknown):
			f.inDoubt++
		default:
			f.t.Errorf("the error does not say what happened: %v", err)
		}
	})
}

func TestTenTimesTheLoadBuildsABoundedBacklog(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.foundLarge("a")
		c.SlowDisk("a", 260*ms)
		store, f := c.Node("a").KV(), &flood{t: t, value: make([]byte, 512<<10)}
		const offered = 300
		for range offered {
			f.put(within(t, time.Second), store)
			time.Sleep(10*ms + time.Microsecond) // No deadline falls on the moment that room is made.
		}
		entry, err := store.Get(c.ctx, "k", kv.Stale())
		check(t, err)
		f.wg.Wait()
		if applied := entry.Revision; applied == 0 || 10*applied > offered {
			t.Fatalf("%d of %d writes were applied as they came; want a tenth at most", applied, offered)
		}

		c.SlowDisk("a", 0)
		applied := int(c.put("a", "k", "last")) - 1
		if f.served == 0 || f.turnedAway == 0 || applied > f.served+f.inDoubt {
			t.Fatalf("%d writes were applied, with %d served, %d turned away and %d in doubt", applied, f.served, f.turnedAway, f.inDoubt)
		}
		// The node keeps admitting writes for a second after the last is sent.
		if backlog, bound := applied-int(entry.Revision), (32<<20)/len(f.value)+offered/30; backlog > bound {
			t.Fatalf("the node was holding %d writes; want at most %d", backlog, bound)
		}
	})
}

// A write that was never refused was proposed. One that only waited in the server is told so.
func TestServerHoldsABoundedAmountForItsClients(t *testing.T) {
	for _, test := range []struct{ clients, each, boundMiB int }{{1, 40, 16}, {6, 11, 32}} {
		t.Run(fmt.Sprint("clients=", test.clients), func(t *testing.T) {
			run(t, func(t *testing.T, c cluster) {
				c.foundLarge("a")
				var stores []*kv.Manager
				for i := range test.clients {
					stores = append(stores, c.Client(fmt.Sprint("client", i)).KV())
					check(t, errorOf(stores[i].Put(c.ctx, "k", nil)))
				}
				c.SlowDisk("a", 500*ms)
				ctx, f := within(t, 100*ms), &flood{t: t, value: make([]byte, kv.MaxValueBytes)}
				for _, store := range stores {
					for range test.each {
						f.put(ctx, store)
					}
				}
				f.wg.Wait()
				if f.inDoubt > test.boundMiB || f.inDoubt < test.boundMiB/2 {
					t.Fatalf("the server took %d MiB and turned %d away; its bound is %d", f.inDoubt, f.turnedAway, test.boundMiB)
				}
				c.SlowDisk("a", 0)
				check(t, errorOf(stores[0].Put(c.ctx, "k", f.value)))
			})
		})
	}
}

func TestSmallWritesPastAConnectionsLimitAreToldSoAndHoldUpNoRead(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a")
		store := c.Client("client").KV()
		check(t, errorOf(store.Put(c.ctx, "k", nil)))
		c.SlowDisk("a", 500*ms)
		ctx, f := within(t, 100*ms), &flood{t: t}
		for range 4100 {
			f.put(ctx, store)
		}
		time.Sleep(50 * ms)
		_, err := store.Get(within(t, 40*ms), "k", kv.Stale())
		if f.wg.Wait(); err != nil || f.inDoubt != 3000 || f.turnedAway != 1100 {
			t.Fatalf("%d writes are in doubt, %d were turned away, and a read gave %v", f.inDoubt, f.turnedAway, err)
		}
		c.SlowDisk("a", 0)
		check(t, errorOf(store.Put(c.ctx, "k", nil)))
	})
}

// The library's own client would not send these.
func TestOversizedMessagesAreRefusedAndTheNodeGoesOn(t *testing.T) {
	ctx, node := within(t, time.Minute), start(t, raftnode.Config{Dir: t.TempDir()})
	check(t, node.Ready(ctx))
	before := node.Status().Commit
	conn, err := grpc.NewClient("passthrough:///"+node.Status().Address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	check(t, err)
	defer conn.Close()
	calls, huge := rpc.NewCallsClient(conn), make([]byte, 17<<20)
	propose := func(body []byte) (*wire.Answer, error) {
		return calls.Propose(ctx, &wire.ProposeRequest{Command: &wire.Command{Service: uint32(rsm.KV), Body: body}})
	}

	answer, err := propose(huge[:rsm.MaxCommandBytes+1])
	check(t, err)
	wantError(t, rsm.DecodeError(answer.GetError()), raftnode.ErrLimit, raftnode.ErrNotApplied)
	query, err := calls.Query(ctx, &wire.ReadRequest{Service: uint32(rsm.KV), Body: huge})
	check(t, err)
	for _, err := range []error{
		errorOf(propose(huge)),
		errorOf(query.Recv()),
		errorOf(rpc.NewPeerClient(conn).Probe(ctx, &wire.Standing{Cluster: &wire.Cluster{Id: huge}})),
	} {
		if status.Code(err) != codes.ResourceExhausted || !strings.Contains(err.Error(), fmt.Sprint(16<<20)) {
			t.Errorf("a message of 17 MiB gave %v", err)
		}
	}
	if after := node.Status().Commit; after != before {
		t.Fatalf("the log grew from %d to %d", before, after)
	}
	check(t, errorOf(node.KV().Put(ctx, "k", nil)))
}
