package lock

import (
	"bytes"
	"context"
	"errors"
	"iter"

	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
)

// Election chooses one leader among a program's processes: the candidate that has
// waited longest. It has nothing to do with which node leads the cluster. It is safe
// for concurrent use.
type Election struct{ queue queue }

// NewElection returns the election with the given name, which may be any bytes up to
// [MaxNameBytes]. It does not contact the cluster, and is independent of the mutex of
// the same name.
func NewElection(keys *kv.Manager, name string) *Election {
	return &Election{queue{keys, "election", name}}
}

// Campaign waits until the caller leads, as [Mutex.Lock] waits for a lock. Value is
// what others see of this candidate, such as its address.
func (e *Election) Campaign(ctx context.Context, session *lease.Session, value []byte) (*Leadership, error) {
	c, err := e.queue.acquire(ctx, session, bytes.Clone(value), true)
	if err != nil {
		return nil, err
	}
	return &Leadership{c}, nil
}

// Leadership is one candidate's turn as the leader. It is safe for concurrent use.
type Leadership struct{ contender *contender }

// Context returns the context in which to lead. Like [Hold.Context], it ends as soon as leadership
// may be lost. When it ends, stop leading and call Resign.
func (l *Leadership) Context() context.Context { return l.contender.held }

// Fence returns this leader's key and fencing token, to protect its writes. See [Hold.Fence].
func (l *Leadership) Fence() kv.Fence { return l.contender.fence }

// Resign passes leadership to the next candidate, as [Hold.Unlock] does.
func (l *Leadership) Resign(ctx context.Context) error { return l.contender.release(ctx) }

// Leader is the first candidate of an election, as others see it. That candidate may
// not know yet that it leads, or its session may be in jeopardy.
type Leader struct {
	// Value is the value that the leader passed to [Election.Campaign].
	Value []byte
	// Token is the leader's fencing token. It is zero if there is no candidate.
	Token uint64
	// Lease is the lease of the leader's session. Revoking it deposes the leader.
	Lease lease.ID
	// Stale says that [Election.Watch] has lost contact with the cluster, and
	// that this is only the last leader it knew of.
	Stale bool
}

// candidates holds an election's entries by key.
type candidates map[string]kv.Entry

func (cs candidates) leader() (first Leader) {
	for _, e := range cs {
		if first.Token == 0 || e.Revision < first.Token {
			first = Leader{Value: e.Value, Token: e.Revision, Lease: e.Lease}
		}
	}
	return first
}

// maxFollowed is the most candidates that [Election.Watch] keeps track of. With more, it watches
// only the leader's key, and asks who is next when that changes.
const maxFollowed = 64

// front returns all the candidates if there are at most limit. Otherwise it returns only the
// leader, and sets partial.
func (e *Election) front(ctx context.Context, limit int) (cs candidates, partial bool, asOf uint64, err error) {
	if err := e.queue.validate(); err != nil {
		return nil, false, 0, err
	}
	page, err := e.queue.client().Front(ctx, e.queue.prefix(), limit)
	cs = candidates{}
	for _, entry := range page.GetEntries() {
		key, r := string(entry.GetKey()), entry.GetRecord()
		cs[key] = kv.Entry{Key: key, Value: r.GetValue(), Revision: r.GetRevision(), Lease: lease.ID(r.GetLease())}
	}
	return cs, page.GetMore(), page.GetRevision(), err
}

// Leader returns the present leader, or [ErrNoLeader].
func (e *Election) Leader(ctx context.Context) (Leader, error) {
	cs, _, _, err := e.front(ctx, 1)
	if err == nil && len(cs) == 0 {
		err = ErrNoLeader
	}
	if err != nil {
		return Leader{}, e.queue.failed(err)
	}
	return cs.leader(), nil
}

// Watch yields the present leader, and then each change, until ctx ends or the
// loop is left. While there is no candidate the Token is zero. A reader that falls
// far behind skips to the present leader. So does one that falls behind at all, while
// there are over 64 candidates or their values exceed 3 MiB. An error is the last thing yielded.
func (e *Election) Watch(ctx context.Context) iter.Seq2[Leader, error] {
	return func(yield func(Leader, error) bool) {
		var last *Leader
		var highest uint64
		report := func(l Leader) bool {
			// After a listing of several pages, the watch may repeat changes that a later page showed.
			past := l.Token != 0 && l.Token < highest
			if past || last != nil && l.Token == last.Token && l.Stale == last.Stale {
				return true
			}
			last, highest = &l, max(highest, l.Token)
			return yield(l, nil)
		}
		err := e.follow(ctx, report)
		for errors.Is(err, kv.ErrHistoryGone) || errors.Is(err, errReadAgain) {
			err = e.follow(ctx, report)
		}
		if err != nil {
			yield(Leader{}, e.queue.failed(err))
		}
	}
}

// errReadAgain ends a call of follow that can no longer tell who leads from what it has read.
var errReadAgain = errors.New("the candidates must be read again")

// follow reports the leader after every update, until report returns false. It reports nothing
// before the watch is open, since only an open watch can tell that contact with the cluster is
// lost, and so set [Leader.Stale].
func (e *Election) follow(ctx context.Context, report func(Leader) bool) error {
	cs, partial, asOf, err := e.front(ctx, maxFollowed)
	if err != nil {
		return err
	}
	updates := e.queue.keys.Watch(ctx, e.queue.prefix(), kv.After(asOf))
	if partial {
		for key := range cs { // The leader's is the only one.
			updates = e.queue.watchKey(ctx, key, asOf)
		}
	}
	for update, err := range updates {
		if err != nil {
			return err
		}
		if len(update.Events) > 0 && (partial || len(cs) > maxFollowed) {
			return errReadAgain
		}
		for _, event := range update.Events {
			if event.Type == kv.EventPut {
				cs[event.Key] = event.Entry
			} else {
				delete(cs, event.Key)
			}
		}
		leader := cs.leader()
		if leader.Stale = update.Interrupted != nil; !report(leader) {
			break
		}
	}
	return nil
}
