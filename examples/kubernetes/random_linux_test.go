package kubernetes_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

var (
	sequences = flag.Int("sequences", 2, "how many random sequences to run")
	firstSeed = flag.Int("first", 1, "the seed of the first random sequence")
)

const stepsInASequence = 6

// The seed decides the steps and the pauses between them. Real processes decide the rest.
func TestRandomSequences(t *testing.T) {
	plane := startControlPlane(t)
	var writes, stranded atomic.Int64
	t.Cleanup(func() {
		t.Logf("%d sequences, %d acknowledged writes; %d times the pods asked to be scaled up", *sequences, writes.Load(), stranded.Load())
	})
	for seed := *firstSeed; seed < *firstSeed+*sequences; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			s := &sequence{deployment: plane.deploy(t), random: rand.New(rand.NewPCG(uint64(seed), 0)), most: 3, stranded: &stranded}
			id := s.recordedID()
			for range stepsInASequence {
				s.step()
				time.Sleep([]time.Duration{0, 100 * time.Millisecond, 500 * time.Millisecond, 2 * time.Second}[s.random.IntN(4)])
			}
			if s.replicas == 0 {
				s.rescale(1 + s.random.IntN(5))
			}
			s.settleOrScaleUp()
			s.checkWrites()
			if now := s.status(0).ClusterID; now != id {
				t.Errorf("the cluster is %s, and %s was recorded", now, id)
			}
			writes.Add(int64(len(s.app.written())))
		})
	}
}

type sequence struct {
	*deployment
	random *rand.Rand
	// most is the most replicas that there have been.
	most int
	// mayStrand says that since the cluster last settled, a voter may have stopped before its pod was
	// scaled away, and left no quorum: the set had under three replicas, or a pod was deleted by force.
	mayStrand bool
	stranded  *atomic.Int64
}

func (s *sequence) rescale(replicas int) {
	s.t.Log("scale to", replicas)
	s.most = max(s.most, replicas)
	s.mayStrand = s.mayStrand || replicas == 0 || s.replicas < 3
	s.scale(replicas)
}

func (s *sequence) step() {
	kind, n := s.random.IntN(10), s.random.IntN(max(s.replicas, 1))
	switch {
	case kind < 5 || s.replicas == 0:
		s.rescale([]int{0, 1, 1, 2, 2, 3, 3, 4, 5, 5}[s.random.IntN(10)])
	case kind == 5:
		s.t.Log("roll out")
		s.kubectl("set", "env", "statefulset/quorate", fmt.Sprint("RELEASE=", s.random.Uint32()))
	case kind == 6:
		s.t.Log("delete", podName(n))
		s.kubectl("delete", "pod", podName(n), "--wait=false", "--ignore-not-found")
	case kind == 7:
		s.t.Log("delete by force", podName(n))
		s.mayStrand = true
		s.kubectl("delete", "pod", podName(n), "--force", "--ignore-not-found")
	default:
		// One of fewer than three volumes cannot be lost without losing the quorum, and so cannot a
		// second before the first is replaced. The volume of a pod that was scaled away can.
		s.settleOrScaleUp()
		if s.replicas < 3 {
			n = s.replicas
		}
		s.t.Log("lose the volume of", podName(n))
		s.mayStrand = true
		s.loseVolume(n)
	}
}

// settleOrScaleUp is settle, with the remedy for voters that have no pod, if a pod names it.
func (s *sequence) settleOrScaleUp() {
	s.t.Helper()
	stuck, asked := false, 0
	eventually(s.t, fmt.Sprint("the members follow ", s.replicas, " replicas"), func() error {
		err := s.settled()
		if asked++; err != nil && asked%25 == 0 && s.mayStrand && len(s.addresses()) == s.replicas && s.replicas < s.most {
			for n := range s.replicas {
				status := s.status(n)
				stuck = stuck || strings.Contains(status.Warning, "wants no pod for the voters") || strings.Contains(status.WaitingFor, "scale up")
			}
		}
		return unless(err == nil || stuck, "%v", err)
	})
	if replicas := s.replicas; stuck {
		s.t.Log("scale up as asked, and down again")
		s.stranded.Add(1)
		s.scale(s.most)
		s.settle()
		s.scale(replicas)
		s.settle()
	}
	s.mayStrand = false
}
