package raftnodetest

import (
	"bytes"
	"errors"
	"fmt"
	"iter"
	"math"
	"testing/synctest"
	"time"

	"github.com/google/uuid"

	"github.com/quorate/quorate/internal/rsm"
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

// standing is where a running replica is, at a moment when nothing moves.
type standing struct {
	host    string
	history history
	applied progress
	state   *storage.State
}

// progress is how much of the log a state holds. An entry that writes much is stored
// in parts, so that may be some commands more than its whole entries.
type progress struct{ entries, ahead uint64 }

func progressOf(state *storage.State) progress {
	return progress{state.Applied().Index, rsm.NewView(state, rsm.Core, 0).Cursor().GetAhead()}
}

// CompareStates returns an error if replicas have parted ways. The usual cause is an
// Apply that depends on the wall clock, randomness, map order or memory. [Run] calls it
// at the end of every test, after [Cluster.Heal].
//
// The error names the first command of the machine that had different effects on two
// nodes, or on one node before and after a restart. That part is reported only once.
//
// It also names the first key in which two running replicas differ, though they have
// applied the same entries. They are given up to ten seconds to catch up with each
// other. A node that has stopped, has no seat, stays behind on its own or is in another
// cluster or epoch has no state to be compared.
func (c *Cluster) CompareStates() error {
	inStates := c.compareRunning()
	return errors.Join(c.effects.report(), inStates)
}

func (c *Cluster) compareRunning() error {
	deadline := time.Now().Add(settleTime)
	replicas := c.standings()
	for pause := time.Millisecond; catchingUp(replicas) && time.Now().Before(deadline); pause = min(2*pause, 333*time.Millisecond) {
		time.Sleep(pause)
		replicas = c.standings()
	}
	for i, b := range replicas {
		for _, a := range replicas[:i] {
			if a.history != b.history || a.applied != b.applied {
				continue
			}
			if err := compare(a, b); err != nil {
				return err
			}
			break // The others have been compared with a.
		}
	}
	return nil
}

// standings waits until every other goroutine does. Nothing then moves until the
// caller sleeps.
func (c *Cluster) standings() (replicas []standing) {
	synctest.Wait()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, name := range c.running() {
		h := c.hosts[name]
		if id := h.store.Identity(); id.Seat != 0 && id.Tombstone == nil {
			state := h.store.State()
			replicas = append(replicas, standing{
				host: name, history: historyOf(id), applied: progressOf(state), state: state,
			})
		}
	}
	return replicas
}

// catchingUp reports whether two replicas of one history are at different places in the log.
func catchingUp(replicas []standing) bool {
	for i, b := range replicas {
		for _, a := range replicas[:i] {
			if a.history == b.history && a.applied != b.applied {
				return true
			}
		}
	}
	return false
}

// compare looks at the machine's keys first: a difference there tends to cause
// others, as in the stored results of keyed commands.
func compare(a, b standing) error {
	err := compareRange(a, b, []byte{byte(rsm.Machine)}, []byte{byte(rsm.Machine) + 1})
	if err == nil {
		err = compareRange(a, b, nil, []byte{byte(rsm.Machine)})
	}
	if err == nil {
		err = compareRange(a, b, []byte{byte(rsm.Machine) + 1}, []byte{math.MaxUint8})
	}
	return err
}

func compareRange(a, b standing, lower, upper []byte) error {
	var failed error
	scan := func(s standing) iter.Seq2[[]byte, []byte] {
		return func(yield func(key, value []byte) bool) {
			failed = errors.Join(s.state.Scan(lower, upper, yield), failed)
		}
	}
	nextA, stopA := iter.Pull2(scan(a))
	defer stopA()
	nextB, stopB := iter.Pull2(scan(b))
	defer stopB()
	for {
		keyA, valueA, inA := nextA()
		keyB, valueB, inB := nextB()
		key := keyA
		switch order := bytes.Compare(keyA, keyB); {
		case failed != nil, !inA && !inB:
			return nil // A node whose disk fails is about to stop.
		case !inA || inB && order > 0:
			key, inA = keyB, false
		case order != 0:
			inB = false
		case bytes.Equal(valueA, valueB):
			continue
		}
		return fmt.Errorf("%s and %s have applied the same %d entries, and differ first in the %v key %.200q: %s has %s, and %s has %s",
			a.host, b.host, a.applied.entries, rsm.ServiceID(key[0]), key[1:], a.host, show(valueA, inA), b.host, show(valueB, inB))
	}
}

func show(value []byte, found bool) string {
	if !found {
		return "no such key"
	}
	return fmt.Sprintf("%.200q (%d bytes)", value, len(value))
}
