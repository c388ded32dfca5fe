package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/lease/lock"
	"github.com/quorate/quorate/raftnode"
)

// contend has n callers, spread over the nodes, ask for one lock at once. It returns the CPU and the
// memory that each has taken once all are waiting. It then times hand-overs, with each holder
// joining the queue again, and checks that the tokens grow.
//
// A few callers take too little to tell from an idle cluster. So if n is under atLeast, that many
// callers ask for several locks, n for each.
func contend(ctx context.Context, c *quorateCluster, n, atLeast int) ([]float64, error) {
	const perSession, handOvers = 50, 200
	locks := max(atLeast/n, 1)
	total := locks * n
	if _, err := establish(ctx, c); err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(ctx)
	contenders, ctx := errgroup.WithContext(ctx)
	defer func() {
		stop()
		_ = contenders.Wait() // Each ends with the context's error.
	}()
	holdsOf := make([]chan *lock.Hold, locks)
	for i := range holdsOf {
		holdsOf[i] = make(chan *lock.Hold, n)
	}
	holds, memory, cpu := holdsOf[0], settledMemory(), usedCPU()
	for first := 0; first < total; first += perSession {
		at := c.nodes[first/perSession%len(founders)]
		session, err := at.Leases().NewSession(ctx, time.Hour)
		if err != nil {
			return nil, err
		}
		for i := first; i < min(first+perSession, total); i++ {
			contenders.Go(func() error {
				return keepLocking(ctx, lock.NewMutex(at.KV(), strconv.Itoa(i%locks)), session, holdsOf[i%locks])
			})
		}
	}
	idle, err := awaitQuiet(ctx)
	if err != nil {
		return nil, err
	}
	figures := []float64{(usedCPU() - cpu - idle).Seconds() / float64(total), max(settledMemory()-memory, 0) / float64(total)}
	if err := until(ctx, "every contender is in the queue", func() (bool, error) {
		queue, err := c.nodes[0].KV().List(ctx, "quorate/lock/")
		return len(queue) == total, err
	}); err != nil {
		return nil, err
	}

	began, token := time.Now(), uint64(0)
	for range handOvers {
		select {
		case hold := <-holds:
			if hold.Fence().Token <= token || len(holds) > 0 {
				return nil, fmt.Errorf("token %d follows %d, and %d others hold the lock", hold.Fence().Token, token, len(holds))
			}
			if token, err = hold.Fence().Token, hold.Unlock(ctx); err != nil {
				return nil, err
			}
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	return append(figures, time.Since(began).Seconds()/handOvers), nil
}

// keepLocking passes on each hold that it gets, and asks again once that has ended.
func keepLocking(ctx context.Context, mutex *lock.Mutex, session *lease.Session, holds chan<- *lock.Hold) error {
	for {
		hold, err := mutex.Lock(ctx, session)
		if err != nil {
			return err
		}
		holds <- hold
		select {
		case <-hold.Context().Done():
		case <-ctx.Done():
		}
	}
}

// awaitQuiet waits for a period in which this process is nearly idle, and returns the CPU used in it.
func awaitQuiet(ctx context.Context) (time.Duration, error) {
	const period = 250 * time.Millisecond
	for {
		before := usedCPU()
		if err := pause(ctx, period); err != nil {
			return 0, err
		}
		if used := usedCPU() - before; used < period/10 {
			return used, nil
		}
	}
}

// revokeLongKeys revokes the leases of n random keys of the greatest length, as many to a lease as
// it may have. It returns the memory that this takes, and the longest wait of a writer meanwhile.
func revokeLongKeys(ctx context.Context, c *quorateCluster, n int) ([]float64, error) {
	leader, err := establish(ctx, c)
	if err != nil {
		return nil, err
	}
	at := c.nodes[leader]
	var leases []lease.ID
	var puts errgroup.Group
	puts.SetLimit(64)
	for left := n; left > 0; left -= lease.MaxAttachments {
		l, err := at.Leases().Grant(ctx, time.Hour)
		if err != nil {
			return nil, errors.Join(err, puts.Wait())
		}
		leases = append(leases, l.ID)
		for range min(left, lease.MaxAttachments) {
			puts.Go(func() error {
				_, err := at.KV().Put(ctx, "long/"+string(randomBytes(kv.MaxKeyBytes-len("long/"))), nil, kv.WithLease(l.ID))
				return err
			})
		}
	}
	if err := errors.Join(puts.Wait(), replicate(ctx, c, leader, "filled", founders)); err != nil {
		return nil, err
	}
	if _, err := awaitQuiet(ctx); err != nil {
		return nil, err
	}

	var longest time.Duration
	gained, err := peakMemory(func() error {
		revoked := make(chan error, 1)
		go func() {
			_, err := at.Leases().RevokeMany(ctx, leases)
			revoked <- errors.Join(err, replicate(ctx, c, leader, "revoked", founders))
		}()
		var err error
		for more := true; more; more = err == nil && len(revoked) == 0 {
			began := time.Now()
			err = c.put(ctx, leader, "beside", nil)
			longest = max(longest, time.Since(began))
		}
		return errors.Join(err, <-revoked)
	})
	if err != nil {
		return nil, err
	}
	left, err := at.KV().List(ctx, "long/")
	if len(left) > 0 {
		err = fmt.Errorf("%d keys outlast their leases", len(left))
	}
	return []float64{gained, longest.Seconds()}, err
}

// verboseMachine answers every command with the same result.
type verboseMachine struct{ result []byte }

func (m verboseMachine) Apply(raftnode.Tx, []byte) ([]byte, error) { return m.result, nil }

// storeResults proposes n commands with idempotency keys and the largest results, one at a time.
func storeResults(ctx context.Context, c *quorateCluster, n int) ([]float64, error) {
	m := verboseMachine{randomBytes(1 << 20)}
	for i := range c.machines {
		c.machines[i] = m
	}
	leader, err := establish(ctx, c)
	if err != nil {
		return nil, err
	}
	gained, err := peakMemory(func() error {
		for i := range n {
			if _, err := c.nodes[leader].Propose(ctx, nil, raftnode.WithIdempotencyKey(strconv.Itoa(i))); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	size, err := stateSize(ctx, c.nodes[leader])
	return []float64{gained, size}, err
}

// restartBlank restarts a follower n times on an empty directory, and waits each time until it is
// ready. It returns the mean time of that, and the size of the state at the end.
func restartBlank(ctx context.Context, c *quorateCluster, n int) ([]float64, error) {
	leader, err := establish(ctx, c)
	if err != nil {
		return nil, err
	}
	blank, began := leader.nextFounder(), time.Now()
	for range n {
		if err := errors.Join(c.halt(ctx, blank), os.RemoveAll(c.dir(blank))); err != nil {
			return nil, err
		}
		if err := c.start(ctx, []node{blank}); err != nil {
			return nil, err
		}
		if err := c.nodes[blank].Ready(ctx); err != nil {
			return nil, err
		}
	}
	each := time.Since(began).Seconds() / float64(n)
	size, err := stateSize(ctx, c.nodes[leader])
	return []float64{each, size}, err
}

// peakMemory returns the most resident memory that a node gains while work runs.
func peakMemory(work func() error) (float64, error) {
	base, done := settledMemory(), make(chan error, 1)
	go func() { done <- work() }()
	for peak := base; ; time.Sleep(5 * time.Millisecond) {
		if peak = max(peak, residentMemory("RssAnon")); len(done) > 0 {
			return (peak - base) / float64(len(founders)), <-done
		}
	}
}

// byteCounter is a writer that only counts.
type byteCounter int

func (n *byteCounter) Write(p []byte) (int, error) {
	*n += byteCounter(len(p))
	return len(p), nil
}

// stateSize returns the size of a node's backup.
func stateSize(ctx context.Context, of *raftnode.Node) (float64, error) {
	var size byteCounter
	_, err := of.Backup(ctx, &size)
	return float64(size), err
}

func randomBytes(n int) []byte {
	b := make([]byte, n)
	rand.Read(b)
	return b
}
