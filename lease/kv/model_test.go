package kv_test

import (
	"bytes"
	"cmp"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/rsm/rsmtest"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
)

// trial is a store, with a model of it: the list of all its changes.
type trial struct {
	*store
	changes []kv.Event
	live    map[lease.ID]bool
	// oldest is the earliest revision that must be readable. Before the raise there is no history.
	oldest uint64
	raised bool
}

// span is a range as the store and the model see it.
type span struct {
	kv.Keys
	has func(key string) bool
}

var (
	anyKey   = rapid.SampledFrom([]string{"a", "a\x00", "a\x00\x00", "a\x00\xff", "a/1", "a\xff", "b", "\xff", "\xff\xff"})
	anyLease = rapid.SampledFrom([]lease.ID{0, 0, 0, 1, 2, 3, 4})
	anyValue = rapid.SampledFrom([][]byte{nil, []byte("x"), {0xff, 0}})
	anySpan  = rapid.Custom(func(t *rapid.T) span {
		a, b := anyKey.Draw(t, "start"), anyKey.Draw(t, "end")
		return []span{
			{kv.Key(a), func(k string) bool { return k == a }},
			{kv.Prefix(a), func(k string) bool { return strings.HasPrefix(k, a) }},
			{kv.Between(a, b), func(k string) bool { return a <= k && k < b }},
			{kv.From(a), func(k string) bool { return a <= k }},
			{kv.Prefix(""), func(string) bool { return true }},
		}[rapid.IntRange(0, 4).Draw(t, "kind")]
	})
)

// keyMap is the model's keys at one revision.
type keyMap map[string]kv.Entry

func (m keyMap) in(s span) (entries []kv.Entry) {
	for _, key := range slices.Sorted(maps.Keys(m)) {
		if s.has(key) {
			entries = append(entries, m[key])
		}
	}
	return entries
}

func (tr *trial) latest() uint64 {
	if len(tr.changes) == 0 {
		return 0
	}
	return tr.changes[len(tr.changes)-1].Revision
}

// at returns the keys at a revision, of which zero is the present.
func (tr *trial) at(revision uint64) keyMap {
	m := keyMap{}
	for _, c := range tr.changes {
		if revision != 0 && c.Revision > revision {
			break
		}
		if delete(m, c.Key); c.Type == kv.EventPut {
			m[c.Key] = c.Entry
		}
	}
	return m
}

func (tr *trial) previous(key string) *kv.Entry {
	if old, found := tr.at(0)[key]; found {
		return &old
	}
	return nil
}

func (tr *trial) didPut(key string, value []byte, id lease.ID, revision uint64) {
	old := tr.at(0)[key]
	e := kv.Entry{Key: key, Value: value, Revision: revision, Lease: id, Created: cmp.Or(old.Created, revision), Version: old.Version + 1}
	if !tr.raised {
		e.Created, e.Version, tr.oldest = revision, 1, revision
	}
	tr.changes = append(tr.changes, kv.Event{Type: kv.EventPut, Entry: e, Previous: tr.previous(key)})
}

func (tr *trial) didDelete(key string, ended lease.ID, revision uint64) {
	if !tr.raised {
		tr.oldest = revision
	}
	tr.changes = append(tr.changes, kv.Event{Type: kv.EventDelete, Entry: kv.Entry{Key: key, Revision: revision, Lease: ended}, Previous: tr.previous(key)})
}

// next is the revision that the next command will have, since each is an entry of its own.
func (tr *trial) next() uint64 { return tr.log.Index() + 1 }

func same[T any](t *rapid.T, got, want T, err error) {
	if t.Helper(); err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("got  %+v, %v\nwant %+v", got, err, want)
	}
}

func refused(t *rapid.T, err, want error) {
	if t.Helper(); !errors.Is(err, want) || !errors.Is(err, rsm.ErrNotApplied) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

func (tr *trial) put(t *rapid.T) {
	key, value, id := anyKey.Draw(t, "key"), anyValue.Draw(t, "value"), anyLease.Draw(t, "lease")
	for range rapid.SampledFrom([]int{1, 1, 1, 1, 20}).Draw(t, "times") {
		want := tr.next()
		revision, err := tr.Put(t.Context(), key, value, kv.WithLease(id))
		if id != 0 && !tr.live[id] {
			refused(t, err, lease.ErrNotFound)
			return
		}
		same(t, revision, want, err)
		tr.didPut(key, value, id, revision)
	}
}

func (tr *trial) delete(t *rapid.T) {
	key, want := anyKey.Draw(t, "key"), tr.next()
	if revision, err := tr.Delete(t.Context(), key); tr.previous(key) == nil {
		refused(t, err, kv.ErrNotFound)
	} else {
		same(t, revision, want, err)
		tr.didDelete(key, 0, revision)
	}
}

func (tr *trial) revoke(t *rapid.T) {
	if id, revision, now := anyLease.Draw(t, "lease"), tr.next(), tr.at(0); tr.live[id] {
		must(t, tr.leases.Revoke(t.Context(), id))
		delete(tr.live, id)
		for _, e := range now.in(span{has: func(key string) bool { return now[key].Lease == id }}) {
			tr.didDelete(e.Key, id, revision)
		}
	}
}

// undo runs a put that is rejected after it has done its work.
func (tr *trial) undo(t *rapid.T) {
	command := putOf(anyKey.Draw(t, "key"), nil, anyLease.Draw(t, "lease"))
	tr.log.Commit(rsmtest.Step{Service: rsm.KV, Apply: func(tx *rsm.Tx) ([]byte, error) {
		if _, err := tr.service.Apply(tx, command); err != nil {
			return nil, err
		}
		return nil, rsm.Reject(errors.New("on second thoughts, no"))
	}})
}

// anyRevision returns one that can be read, or zero.
func (tr *trial) anyRevision(t *rapid.T) uint64 {
	if rapid.Bool().Draw(t, "present") {
		return 0
	}
	return rapid.Uint64Range(tr.oldest, tr.latest()).Draw(t, "revision")
}

func (tr *trial) anyRange(t *rapid.T) (kv.Range, func() kv.Result) {
	s := anySpan.Draw(t, "keys")
	r := kv.Range{Keys: s.Keys, Limit: rapid.IntRange(0, 3).Draw(t, "limit"), Reverse: rapid.Bool().Draw(t, "reverse"), KeysOnly: rapid.Bool().Draw(t, "keys only"), Revision: tr.anyRevision(t)}
	return r, func() (want kv.Result) {
		if want.Entries = tr.at(r.Revision).in(s); r.Reverse {
			slices.Reverse(want.Entries)
		}
		if want.More = r.Limit > 0 && len(want.Entries) > r.Limit; want.More {
			want.Entries = want.Entries[:r.Limit]
		}
		for i := 0; r.KeysOnly && i < len(want.Entries); i++ {
			want.Entries[i].Value = nil
		}
		return want
	}
}

func (tr *trial) anyCondition(t *rapid.T) (_ kv.Condition, holds bool) {
	s, c := anySpan.Draw(t, "keys"), kv.Comparison(rapid.IntRange(1, 4).Draw(t, "comparison"))
	n, value := rapid.SampledFrom([]uint64{0, 1, 2, tr.latest()}).Draw(t, "number"), anyValue.Draw(t, "value")
	field, entries := rapid.IntRange(0, 4).Draw(t, "field"), tr.at(0).in(s)
	if holds = field != 0 || len(entries) > 0; len(entries) == 0 {
		entries = []kv.Entry{{}}
	}
	for _, e := range entries {
		order := []int{bytes.Compare(e.Value, value), cmp.Compare(e.Revision, n), cmp.Compare(e.Created, n), cmp.Compare(e.Version, n), cmp.Compare(uint64(e.Lease), n)}[field]
		holds = holds && map[kv.Comparison]bool{kv.Equal: order == 0, kv.NotEqual: order != 0, kv.Less: order < 0, kv.Greater: order > 0}[c]
	}
	return []kv.Condition{s.Value(c, value), s.Revision(c, n), s.Created(c, n), s.Version(c, n), s.Lease(c, lease.ID(n))}[field], holds
}

// txnRun is the model's run of a transaction.
type txnRun struct {
	revision  uint64
	puts      []string
	deletes   []span
	deadLease bool
	nested    []*kv.TxnResult
}

// anyOp returns an operation, and a function that runs it on the model.
func (tr *trial) anyOp(t *rapid.T, run *txnRun, depth int) (kv.Op, func() kv.Result) {
	s, previous := anySpan.Draw(t, "keys"), rapid.Bool().Draw(t, "previous")
	replaced := func(s span) []kv.Entry { return map[bool][]kv.Entry{true: tr.at(0).in(s)}[previous] }
	switch rapid.IntRange(0, 5-depth/2).Draw(t, "op") {
	case 0:
		return tr.anyRange(t)
	case 1:
		c := kv.Count{Keys: s.Keys, Revision: tr.anyRevision(t)}
		return c, func() kv.Result { return kv.Result{Count: len(tr.at(c.Revision).in(s))} }
	case 2, 3:
		p := kv.Put{Key: anyKey.Draw(t, "key"), Value: anyValue.Draw(t, "value"), Lease: anyLease.Draw(t, "lease"), Previous: previous}
		return p, func() kv.Result {
			defer tr.didPut(p.Key, p.Value, p.Lease, run.revision)
			run.puts, run.deadLease = append(run.puts, p.Key), run.deadLease || p.Lease != 0 && !tr.live[p.Lease]
			return kv.Result{Entries: replaced(span{has: func(key string) bool { return key == p.Key }})}
		}
	case 4:
		return kv.Delete{Keys: s.Keys, Previous: previous}, func() kv.Result {
			want := kv.Result{Entries: replaced(s), Count: len(tr.at(0).in(s))}
			for _, e := range tr.at(0).in(s) {
				tr.didDelete(e.Key, 0, run.revision)
			}
			run.deletes = append(run.deletes, s)
			return want
		}
	default:
		return tr.anyTxn(t, run, depth+1)
	}
}

func (tr *trial) anyTxn(t *rapid.T, run *txnRun, depth int) (txn kv.Txn, _ func() kv.Result) {
	want, models := &kv.TxnResult{Succeeded: true}, map[bool][]func() kv.Result{}
	for range rapid.IntRange(0, 2).Draw(t, "conditions") {
		c, holds := tr.anyCondition(t)
		txn.If, want.Succeeded = append(txn.If, c), want.Succeeded && holds
	}
	for i, branch := range []*[]kv.Op{&txn.Then, &txn.Else} {
		for range rapid.IntRange(0, 3).Draw(t, "ops") {
			op, model := tr.anyOp(t, run, depth)
			*branch, models[i == 0] = append(*branch, op), append(models[i == 0], model)
		}
	}
	return txn, func() kv.Result {
		for _, model := range models[want.Succeeded] {
			want.Results = append(want.Results, model())
		}
		run.nested = append(run.nested, want)
		return kv.Result{Txn: want}
	}
}

func (tr *trial) txn(t *rapid.T) {
	if !tr.raised {
		t.Skip()
	}
	run, before := &txnRun{revision: tr.next()}, len(tr.changes)
	txn, model := tr.anyTxn(t, run, 0)
	want := model().Txn
	for _, result := range run.nested {
		result.Revision = tr.latest()
	}
	overlaps := len(slices.Compact(slices.Sorted(slices.Values(run.puts)))) < len(run.puts) ||
		slices.ContainsFunc(run.deletes, func(s span) bool { return slices.ContainsFunc(run.puts, s.has) })
	switch got, err := tr.Txn(t.Context(), txn); {
	case overlaps:
		refused(t, err, rsm.ErrInvalid)
	case run.deadLease:
		refused(t, err, lease.ErrNotFound)
	default:
		same(t, got, *want, err)
		return
	}
	tr.changes = tr.changes[:before]
}

func (tr *trial) read(t *rapid.T) {
	key, revision, size := anyKey.Draw(t, "key"), tr.anyRevision(t), kv.PageSize(rapid.IntRange(0, 2).Draw(t, "page size"))
	want, exists := tr.at(revision)[key]
	if got, err := tr.Get(t.Context(), key, kv.AtRevision(revision)); exists || !errors.Is(err, kv.ErrNotFound) {
		same(t, got, want, err)
	}
	for _, prefix := range []string{"", key} {
		got, err := tr.List(t.Context(), prefix, kv.AtRevision(revision), size)
		same(t, got, tr.at(revision).in(span{has: func(key string) bool { return strings.HasPrefix(key, prefix) }}), err)
	}
	r, model := tr.anyRange(t)
	page, err := tr.Range(t.Context(), r, size)
	same(t, page, kv.Page{Entries: model().Entries, More: model().More, Revision: cmp.Or(r.Revision, tr.latest())}, err)

	if _, err := tr.Get(t.Context(), key, kv.AtRevision(tr.latest()+1)); !errors.Is(err, kv.ErrFutureRevision) {
		t.Fatalf("past the latest revision: %v", err)
	}
	if _, err := tr.Get(t.Context(), key, kv.AtRevision(tr.oldest-1)); tr.oldest > 1 && !errors.Is(err, kv.ErrHistoryGone) {
		t.Fatalf("before the oldest revision: %v", err)
	}
}

func (tr *trial) replay(t *rapid.T) {
	prefix, after := rapid.SampledFrom([]string{"", "a", "a\x00", "\xff"}).Draw(t, "prefix"), rapid.Uint64Range(tr.oldest, tr.latest()).Draw(t, "after")
	var got, want []kv.Event
	for _, c := range tr.changes {
		if c.Revision > after && strings.HasPrefix(c.Key, prefix) {
			want = append(want, c)
		}
	}
	for u, err := range tr.Watch(t.Context(), prefix, kv.After(after), kv.WithPrevious()) {
		if got = append(got, u.Events...); err != nil || u.Revision == tr.latest() {
			same(t, got, want, err)
			return
		}
	}
}

func TestStoreAgreesWithAListOfItsChanges(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			tr := &trial{store: newStore(t), live: map[lease.ID]bool{}, raised: rapid.Bool().Draw(t, "starts with history")}
			if !tr.raised {
				tr.setProtocol(1)
			}
			for range 3 {
				tr.live[tr.grant(lease.MaxTTL)] = true
			}
			raise := func(*rapid.T) { tr.setProtocol(2); tr.raised = true }
			t.Repeat(map[string]func(*rapid.T){
				"put": tr.put, "put again": tr.put, "delete": tr.delete, "revoke": tr.revoke, "undo": tr.undo, "txn": tr.txn, "txn again": tr.txn,
				"restart": func(*rapid.T) { tr.restart() }, "raise": raise, "watch": tr.replay, "": tr.read,
				"trim": func(t *rapid.T) {
					if tr.raised {
						tr.oldest = max(tr.oldest, tr.anyRevision(t))
						must(t, tr.TrimHistory(t.Context(), tr.oldest))
						tr.trim(time.Now())
					}
				},
			})
			raise(t)
			must(t, tr.TrimHistory(t.Context(), tr.latest()))
			if tr.trim(time.Now()); tr.stored("hdlc") > 0 || tr.history().Bytes != 0 {
				t.Fatalf("%d records of the past are left, and the history is %+v", tr.stored("hdlc"), tr.history())
			}
		})
	})
}
