package faulttest

import (
	"flag"
	"fmt"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/raftnode/raftnodetest"
)

var (
	schedules = flag.Uint64("schedules", bubble.Size[uint64](15, 4), "how many schedules to run")
	firstSeed = flag.Uint64("first", 1, "the seed of the first schedule")
	onlySeed  = flag.Uint64("seed", 0, "run only the schedule with this seed")
	keepGoing = flag.Bool("keep-going", false, "go on after a schedule has failed")
	showDebug = flag.Bool("debug", false, "show the nodes' debug logs too when a schedule fails")
)

// path is a rare situation that the schedules are meant to reach, because it asks something of the
// real storage, the transport or a driver.
type path string

const (
	crashWhileJoint     path = "a voter went down in a joint configuration"
	snapshotToLaggard   path = "a snapshot went to a member that had fallen behind"
	snapshotToSuccessor path = "a snapshot went to a successor"
	logOverwritten      path = "a leader overwrote the end of another's log"
	loneVoterCrashed    path = "an only voter lost power"
	diskStoppedNode     path = "a disk fault stopped a node"
	diskStoppedStart    path = "a disk fault stopped a start"
	returnedAfresh      path = "a removed node came back"
	unknownButApplied   path = "a write of unknown outcome was applied"
	holderFenced        path = "a lock's old holder was fenced"
	// This one is not a goal. The schedules try to avoid it, but cannot always foresee it.
	quorumWiped path = "lost disks left no quorum, so convergence was not checked"
)

// Each of these is reached by about a tenth of the schedules or more, so the
// chance that enough of them miss one is below one in ten million.
var aims = []path{
	crashWhileJoint, snapshotToLaggard, snapshotToSuccessor, logOverwritten, loneVoterCrashed,
	diskStoppedNode, diskStoppedStart, returnedAfresh, unknownButApplied, holderFenced,
}

const enough = 200

func TestWholeNodesKeepTheirPromisesUnderRandomFaults(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(800)) // The live heap is tiny, and each start allocates much.
	first, count := *firstSeed, *schedules
	if *onlySeed != 0 {
		first, count = *onlySeed, 1
	}
	var (
		group   errgroup.Group
		ran     atomic.Uint64
		mu      sync.Mutex
		reached = map[path]int{}
	)
	group.SetLimit(runtime.GOMAXPROCS(0))
	for seed := first; seed < first+count && (*keepGoing || !t.Failed()); seed++ {
		group.Go(func() error {
			t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
				ran.Add(1)
				paths := runSchedule(t, seed)
				mu.Lock()
				defer mu.Unlock()
				for p := range paths {
					reached[p]++
				}
			})
			return nil
		})
	}
	_ = group.Wait()

	t.Logf("of %d schedules:", ran.Load())
	for _, p := range append(aims, quorumWiped) {
		t.Logf("%6d  %s", reached[p], p)
		if p != quorumWiped && reached[p] == 0 && ran.Load() >= enough {
			t.Errorf("never reached: %s", p)
		}
	}
	// About one schedule in two hundred loses its quorum and need not converge. Many more would
	// hide a stuck cluster.
	if excused := reached[quorumWiped]; ran.Load() >= enough && 10*excused > int(ran.Load()) {
		t.Errorf("in more than a tenth of the schedules, %s", quorumWiped)
	}
}

// hung is the real time after which a schedule, which takes a fraction of a
// second, is taken to be spinning or deadlocked.
const hung = 5 * time.Minute

// runSchedule plays one schedule, and returns the rare paths that it reached.
func runSchedule(t *testing.T, seed uint64) (reached map[path]bool) {
	s := newSchedule(seed)
	defer time.AfterFunc(hung, func() {
		debug.SetTraceback("all")
		panic(fmt.Sprint("the clock has stopped in ", s))
	}).Stop()

	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		w := newWorld(t, c, s)
		defer func() {
			w.close()
			if reached = w.paths(); t.Failed() {
				t.Log(s)
				w.printLog(t.Output())
			}
		}()
		w.found()
		w.play()
		w.conclude()
	})
	return reached
}
