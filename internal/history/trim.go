package history

import (
	"bytes"
	"cmp"
	"slices"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// Trimming first raises the floor, which takes no time, and then deletes what is below it in small
// steps. Each step is a command, so every replica has the same history.
//
// The cluster clock stands still in an idle cluster, so ages are by the leaders' wall clocks. Every
// so often a command marks the latest revision with the time, and a mark that is old enough becomes
// the floor.

// The default retention.
const (
	DefaultAge   = time.Hour
	DefaultBytes = 256 << 20
)

const (
	// marksPerAge is how many marks are made within the retention's age, at most.
	marksPerAge = 16

	// A step visits changes of minStep in weight, or up to maxStep while writers outpace it.
	minStep = 256 << 10
	maxStep = 16 << 20
	// eraseBytes is the weight of the trimmed changes that one range deletion removes, unless the
	// trimming ends first. Many small ones would slow the storage engine's reads.
	eraseBytes = 16 << 20
)

// Retention returns the rule that is in force.
func Retention(t *wire.KVTrimming) *wire.KVRetention {
	return &wire.KVRetention{AgeMillis: ageMillis(t), Bytes: maxBytes(t)}
}

func ageMillis(t *wire.KVTrimming) int64 {
	return cmp.Or(t.GetRetention().GetAgeMillis(), DefaultAge.Milliseconds())
}

func maxBytes(t *wire.KVTrimming) uint64 {
	return cmp.Or(t.GetRetention().GetBytes(), DefaultBytes)
}

// targetBytes is what a history that has grown too large is trimmed to.
func targetBytes(t *wire.KVTrimming) uint64 { return maxBytes(t) - maxBytes(t)/16 }

// Trim runs one step of trimming, and updates t and head, which the caller then stores. Now is the
// leader's time in Unix milliseconds, or zero for a step that is not the leader's.
func (l *Log) Trim(tx *rsm.Tx, t *wire.KVTrimming, head *wire.KVHead, now int64) {
	if now != 0 {
		mark(t, head, now)
	}
	l.trimStep(tx, t, head)
}

// mark raises the floor to the latest mark that is too old at the time now, and adds a mark if one is due.
func mark(t *wire.KVTrimming, head *wire.KVHead, now int64) {
	for _, m := range t.GetMarks() {
		m.Time = min(m.GetTime(), now) // A clock may have been set back.
		if now-m.GetTime() >= ageMillis(t) {
			head.Floor = max(head.GetFloor(), m.GetRevision()-spared(head))
		}
	}
	t.Marks = slices.DeleteFunc(t.GetMarks(), func(m *wire.KVMark) bool { return m.GetRevision() <= head.GetFloor()+spared(head) })
	if last := lastMark(t); hasUnmarked(t, head) && (last == nil || now-last.GetTime() >= ageMillis(t)/marksPerAge) {
		t.Marks = append(t.Marks, &wire.KVMark{Time: now, Revision: head.GetRevision()})
	}
}

// spared is how far short of an aged mark the floor stops. See the etcd field of [wire.KVHead].
func spared(head *wire.KVHead) uint64 {
	if head.GetEtcd() {
		return 1
	}
	return 0
}

func lastMark(t *wire.KVTrimming) *wire.KVMark {
	if len(t.GetMarks()) == 0 {
		return nil
	}
	return t.GetMarks()[len(t.GetMarks())-1]
}

func hasUnmarked(t *wire.KVTrimming, head *wire.KVHead) bool {
	return head.GetRevision() > max(head.GetFloor()+spared(head), lastMark(t).GetRevision())
}

// trimStep removes some of the oldest changes, if they are below the floor or the history is too large.
// It drops each from the count at once. Their records are erased later, many with one range deletion.
func (l *Log) trimStep(tx *rsm.Tx, t *wire.KVTrimming, head *wire.KVHead) {
	over := head.GetBytes() - min(head.GetBytes(), maxBytes(t))
	budget, done := int(min(minStep+over/4, maxStep)), true
	if len(t.GetNext()) == 0 {
		t.Next, t.UnerasedFrom = []byte{l.Space}, []byte{l.Space}
	}
	var last []byte
	for storedKey, stored := range tx.Range(t.GetNext(), l.end()) {
		revision, key := splitChangeKey(storedKey)
		if revision > head.GetFloor() && head.GetBytes() <= targetBytes(t) {
			break
		}
		if budget <= 0 {
			done = false
			break
		}
		weight, cost := l.Drop(tx, revision, key, stored)
		budget -= weight + cost
		head.Floor = max(head.GetFloor(), revision)
		head.Bytes -= uint64(weight)
		t.UnerasedBytes += uint64(weight)
		last = append(last[:0], storedKey...)
	}
	if last != nil {
		t.Next = slices.Concat(last, []byte{0})
	}
	if (done || t.GetUnerasedBytes() >= eraseBytes) && !bytes.Equal(t.GetUnerasedFrom(), t.GetNext()) {
		tx.DeleteRange(t.GetUnerasedFrom(), t.GetNext())
		t.UnerasedFrom, t.UnerasedBytes = t.GetNext(), 0
	}
	if done {
		t.ErasedThrough = head.GetFloor()
	}
}
