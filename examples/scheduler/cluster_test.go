package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/client"
	"github.com/quorate/quorate/raftnode/raftnodetest"
)

var soak = flag.Bool("soak", false, "run many more schedules of faults")

var (
	servers = []string{"a", "b", "c"}
	workers = []string{"w1", "w2", "w3"}
)

const (
	ttl     = 2 * time.Second
	jobTime = 4 * ttl // Long enough that a worker which ignored its lease would overlap with the next holder.
)

// referee records which worker is actually running each job.
type referee struct {
	t *testing.T

	mu       sync.Mutex
	holders  map[string]job // The jobs that are being worked on.
	tokens   map[string]uint64
	finished map[string]bool
}

func (r *referee) do(ctx context.Context, j job) {
	r.mu.Lock()
	if other, taken := r.holders[j.Name]; taken {
		r.t.Errorf("%s started on %s while %s was working on it", j.Worker, j.Name, other.Worker)
	}
	if j.Token < r.tokens[j.Name] {
		r.t.Errorf("%s started on %s with token %d, after token %d", j.Worker, j.Name, j.Token, r.tokens[j.Name])
	}
	r.holders[j.Name], r.tokens[j.Name] = j, j.Token
	r.mu.Unlock()

	select {
	case <-time.After(jobTime):
	case <-ctx.Done():
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.holders, j.Name)
	r.finished[j.Name] = r.finished[j.Name] || ctx.Err() == nil
}

// farm is a cluster with workers.
type farm struct {
	*raftnodetest.Cluster
	*referee
	working map[string]*sync.WaitGroup
}

func runFarm(t *testing.T, test func(*testing.T, farm)) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		c.UseMachine(func(string) raftnode.Machine { return newScheduler() })
		c.Found(servers...)
		r := &referee{t: t, holders: map[string]job{}, tokens: map[string]uint64{}, finished: map[string]bool{}}
		f := farm{c, r, map[string]*sync.WaitGroup{}}
		for _, name := range workers {
			f.startWorker(name)
			defer f.killWorker(name)
		}
		test(t, f)
	})
}

func (f farm) startWorker(name string, edits ...func(*client.Config)) {
	observer := f.Observer(name, slices.Insert(edits, 0, func(config *client.Config) { config.TTL = ttl })...)
	f.working[name] = &sync.WaitGroup{}
	f.working[name].Go(func() {
		if err := work(observer, f.do); !errors.Is(err, client.ErrClosed) {
			f.t.Errorf("%s: %v", name, err)
		}
	})
}

func (f farm) killWorker(name string) {
	f.KillObserver(name)
	f.working[name].Wait()
}

func (f farm) submit(count int) (names []string) {
	for i := range count {
		names = append(names, fmt.Sprint("job-", i))
		if _, err := f.Node("a").Propose(f.t.Context(), encode(command{Submit: names[i]})); err != nil {
			f.t.Fatal(err)
		}
	}
	return names
}

// awaitHolder returns the worker that is running a job, once there is one.
func (f farm) awaitHolder(name string) (holder string) {
	f.Eventually("a worker to start", func() bool {
		f.mu.Lock()
		defer f.mu.Unlock()
		holder = f.holders[name].Worker
		return holder != ""
	})
	return holder
}

// awaitAll requires every job to be done, and returns how many attempts were wasted.
func (f farm) awaitAll(names []string) (repeats int) {
	ctx, cancel := context.WithTimeout(f.t.Context(), 2*time.Minute)
	defer cancel()
	for _, name := range names {
		j, err := await(ctx, f.Node("a"), name)
		f.mu.Lock()
		finished := f.finished[name]
		f.mu.Unlock()
		if err != nil || !finished {
			f.t.Fatalf("%+v, which a worker finished: %v; %v", j, finished, err)
		}
		repeats += j.Attempts - 1
	}
	return repeats
}

// fault injects one fault, waits, and then repairs it.
func (f farm) fault(random *rand.Rand) {
	server, worker := servers[random.IntN(len(servers))], workers[random.IntN(len(workers))]
	if random.IntN(2) == 0 {
		server = f.Leader()
	}
	mend := f.Heal
	switch random.IntN(7) {
	case 0:
		f.Crash(server)
		mend = func() { f.Start(server) }
	case 1:
		for _, server := range servers {
			f.Crash(server)
		}
		mend = func() {
			for _, server := range servers {
				f.Start(server)
			}
		}
	case 2:
		f.killWorker(worker)
		mend = func() { f.startWorker(worker) }
	case 3:
		f.Isolate(server)
	case 4:
		f.Isolate(server, worker)
	case 5:
		f.Isolate(worker)
	case 6: // The worker's renewals reach the cluster, but the replies are lost.
		for _, server := range servers {
			f.Cut(server, worker)
		}
	}
	time.Sleep(time.Duration(random.Int64N(int64(2 * ttl))))
	mend()
	time.Sleep(time.Duration(random.Int64N(int64(ttl))))
}

func TestEveryJobIsDoneAndNeverHeldTwiceUnderRandomFaults(t *testing.T) {
	schedules := bubble.Size(3, 1)
	if *soak {
		schedules = 200
	}
	for range schedules {
		seed := rand.Uint64()
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			runFarm(t, func(t *testing.T, f farm) {
				random, names := rand.New(rand.NewPCG(seed, 0)), f.submit(12)
				for range 10 {
					f.fault(random)
				}
				t.Logf("%d jobs were taken back from a worker", f.awaitAll(names))
			})
		})
	}
}

func TestAWorkerThatIsCutOffStopsBeforeItsJobMovesOn(t *testing.T) {
	runFarm(t, func(t *testing.T, f farm) {
		names := f.submit(1)
		f.Isolate(f.awaitHolder(names[0]))
		if repeats := f.awaitAll(names); repeats != 1 {
			t.Fatalf("the job was given out again %d times, want once", repeats)
		}
	})
}

func TestAWorkerThatTakesOverANameDoesNotRunTheJobOfOneThatIsCutOff(t *testing.T) {
	for name, fresh := range map[string]bool{"resumed lease": false, "fresh lease": true} {
		t.Run(name, func(t *testing.T) {
			runFarm(t, func(t *testing.T, f farm) {
				for _, name := range workers {
					f.killWorker(name)
				}
				f.Eventually("the workers to be down", func() bool { return f.Node("a").Status().Leases == 0 })
				pod := func(config *client.Config) { config.Name, config.TTL, config.FreshLease = "pod", 3*ttl, fresh }
				f.startWorker("old", pod)
				defer f.killWorker("old")
				names := f.submit(1)
				f.awaitHolder(names[0])
				f.Isolate("old")
				f.startWorker("new", pod)
				defer f.killWorker("new")
				f.awaitAll(names)
			})
		})
	}
}
