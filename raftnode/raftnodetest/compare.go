package raftnodetest

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"testing/synctest"
	"time"

	"github.com/google/uuid"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/raftnode/internal/outside"
	"github.com/quorate/quorate/storage"
)

// settleTime is how long replicas are given to reach the same entry.
const settleTime = 10 * time.Second

// history is one epoch of one cluster. States of different histories are unrelated.
type history struct {
	cluster     uuid.UUID
	epoch, salt uint64
}

func historyOf(id storage.Identity) history { return history{id.ClusterID, id.Epoch, id.EpochSalt} }

// replicaState is the state of a running replica, taken while every goroutine is blocked.
type replicaState struct {
	host string
	progress
	state *storage.State
	form  outside.Form
}

// progress says how far a replica has applied the log of one cluster and epoch. Entries is its
// applied index. An entry with many writes is stored in parts, so ahead counts the commands that
// have been applied from the next entry.
type progress struct {
	history        history
	entries, ahead uint64
}

// CompareStates returns an error if replicas have diverged. The usual cause is an Apply
// that depends on the wall clock, randomness, map order or the machine's in-memory fields.
// [Run] calls it at the end of every test, after [Cluster.Heal].
//
// The error names the first command of the machine that had different effects on two
// nodes, or on one node before and after a restart. That part is reported only once.
//
// It also names the first key in which two running replicas differ, though they have
// applied the same entries. They are given up to ten seconds to catch up with each other. A
// node's state is not compared if the node has stopped, is not a member, has not reached
// the same entry as another, or is alone in its cluster or epoch. Of a machine whose state is
// outside the library, only the results are compared.
func (c *Cluster) CompareStates() error {
	inStates := c.compareRunning()
	return errors.Join(c.effects.report(), inStates)
}

func (c *Cluster) compareRunning() error {
	deadline := time.Now().Add(settleTime)
	replicas := c.replicaStates()
	for pause := time.Millisecond; catchingUp(replicas) && time.Now().Before(deadline); pause = min(2*pause, 333*time.Millisecond) {
		time.Sleep(pause)
		replicas = c.replicaStates()
	}
	for i, b := range replicas {
		if first := slices.IndexFunc(replicas[:i], func(a replicaState) bool { return a.progress == b.progress }); first >= 0 {
			if err := compare(replicas[first], b); err != nil {
				return err
			}
		}
	}
	return nil
}

// replicaStates returns the state of each running member. It first waits until every other
// goroutine is blocked, so the states stay as they are until the caller sleeps.
func (c *Cluster) replicaStates() (replicas []replicaState) {
	synctest.Wait()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, name := range c.running() {
		h := c.hosts[name]
		if id := h.store.Identity(); id.Seat != 0 && id.Tombstone == nil {
			state := h.store.State()
			ahead := rsm.NewView(state, rsm.Core, 0).Cursor().GetAhead()
			replicas = append(replicas, replicaState{name, progress{historyOf(id), state.Applied().Index, ahead}, state, h.form})
		}
	}
	return replicas
}

// catchingUp reports whether two replicas of one history are at different places in the log.
func catchingUp(replicas []replicaState) bool {
	return slices.ContainsFunc(replicas, func(a replicaState) bool {
		return slices.ContainsFunc(replicas, func(b replicaState) bool { return a.history == b.history && a.progress != b.progress })
	})
}

// compare reports the first key in which two states differ. It prefers a key of the machine,
// because a difference there tends to cause others, as in the results stored for idempotency keys.
func compare(a, b replicaState) error {
	inA, errA := a.records()
	inB, errB := b.records()
	keys := differingKeys(inA, inB)
	if errA != nil || errB != nil || len(keys) == 0 {
		return nil // A node whose disk fails is about to stop.
	}
	key := keys[max(0, slices.IndexFunc(keys, func(key string) bool { return key[0] == byte(rsm.Machine) }))]
	valueA, foundA := inA[key]
	valueB, foundB := inB[key]
	return fmt.Errorf("%s and %s have applied the same %d entries, and differ first in the %v key %.200q: %s has %s, and %s has %s",
		a.host, b.host, a.entries, rsm.ServiceID(key[0]), key[1:], a.host, show([]byte(valueA), foundA), b.host, show([]byte(valueB), foundB))
}

func (r replicaState) records() (map[string]string, error) {
	records := map[string]string{}
	return records, r.state.Scan(nil, []byte{math.MaxUint8}, func(key, value []byte) bool {
		if part, shared := outside.Shared(r.form, key, value); shared {
			records[string(key)] = string(part)
		}
		return true
	})
}

// differingKeys returns, in order, the keys that are in only one map or have different values.
func differingKeys(a, b map[string]string) []string {
	differing := maps.Clone(a)
	for key, inB := range b {
		if inA, found := a[key]; found && inA == inB {
			delete(differing, key)
		} else {
			differing[key] = inB
		}
	}
	return slices.Sorted(maps.Keys(differing))
}

func show(value []byte, found bool) string {
	if !found {
		return "no such key"
	}
	return fmt.Sprintf("%.200q (%d bytes)", value, len(value))
}
