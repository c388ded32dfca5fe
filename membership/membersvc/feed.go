package membersvc

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/membership/internal/protocol"
)

// How long something must have been so before a watcher is told. A newcomer
// that answers within a round trip, or a leader that has just been elected,
// would otherwise raise alarms that are over before they are read.
const (
	healthDebounce  = 500 * time.Millisecond
	blockerDebounce = 100 * time.Millisecond
)

// Watch streams the changes of the roster or of one operation, or the probes of an
// observer.
func (s *Service) Watch(ctx context.Context, request []byte, send func([]byte) error) error {
	var w wire.MembershipWatch
	if err := proto.Unmarshal(request, &w); err != nil {
		return rsm.Errorf(rsm.ErrInvalid, "the membership watch does not decode: %w", err)
	}
	sendMessage := func(m proto.Message) error {
		body, err := proto.Marshal(m)
		if err != nil {
			return err
		}
		return send(body)
	}
	switch kind := w.GetKind().(type) {
	case *wire.MembershipWatch_Operation:
		return s.watchOperation(ctx, kind.Operation, sendMessage)
	case *wire.MembershipWatch_Roster:
		return s.watchRoster(ctx, &w, sendMessage)
	case *wire.MembershipWatch_Observer:
		return s.attend(ctx, kind.Observer, sendMessage)
	}
	return rsm.Errorf(rsm.ErrInvalid, "this version does not know that kind of membership watch")
}

// watchOperation sends the status at once, then each blocker that lasts, and
// the outcome as soon as there is one.
func (s *Service) watchOperation(ctx context.Context, key string, send func(proto.Message) error) error {
	var sent, seen string
	var since time.Time
	for {
		changed := s.changed.Changed()
		health, observed := s.health()
		status, err := s.status(key, health)
		if err != nil {
			return err
		}
		if membership.State(status.GetState()) != membership.Running {
			return send(status)
		}
		if status.GetWaitingFor() != seen {
			seen, since = status.GetWaitingFor(), time.Now()
		}
		var due time.Time
		switch {
		case seen == sent:
		case sent == "" || time.Since(since) >= blockerDebounce:
			if err := send(status); err != nil {
				return err
			}
			sent = seen
		default:
			due = since.Add(blockerDebounce)
		}
		if err := await(ctx, changed, observed, due); err != nil {
			return err
		}
	}
}

// await returns at a change of state or of health, or at due if that is set.
func await(ctx context.Context, changed, observed <-chan struct{}, due time.Time) error {
	var timer <-chan time.Time
	if !due.IsZero() {
		timer = time.After(time.Until(due))
	}
	select {
	case <-ctx.Done():
	case <-changed:
	case <-observed:
	case <-timer:
	}
	return ctx.Err()
}

func (s *Service) watchRoster(ctx context.Context, w *wire.MembershipWatch, send func(proto.Message) error) error {
	f, signal := s.resume(w.GetRoster()), &s.anyChanged
	if f.serversOnly = w.GetServersOnly(); f.serversOnly {
		signal = &s.changed
	}
	for {
		changed := signal.Changed()
		health, observed := s.health()
		n := s.newsFor(f)
		var due time.Time
		switch {
		case n.next != nil && n.next.version == 0:
			// A node without any state has no roster to tell, not an empty one.
			n = news{}
		case n.whole:
			if err := f.restart(n, health, send); err != nil {
				return err
			}
		case n.next != nil:
			f.advance(n.next, health)
		default:
			f.advanceObservers(n.changes)
			due = f.observe(health, time.Now())
		}
		if len(f.events) > 0 {
			if err := send(f.flush()); err != nil {
				return err
			}
		}
		if (n.next != nil || len(n.changes) > 0) && ctx.Err() == nil {
			continue
		}
		if err := await(ctx, changed, observed, due); err != nil {
			return err
		}
	}
}

// resume returns a feed that goes on from a position, if history reaches it.
func (s *Service) resume(from *wire.MembershipPosition) *feed {
	f := &feed{
		observers: observerMark{version: from.GetObserversVersion(), position: from.GetObserversPosition()},
		leader:    from.GetLeader(), healthy: map[uuid.UUID]bool{}, doubted: map[uuid.UUID]time.Time{},
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, past := range s.history {
		if past.revision != 0 && past.revision == from.GetRevision() && past.index == from.GetIndex() {
			f.told = past
		}
	}
	for _, id := range from.GetHealthy()[:min(len(from.GetHealthy()), protocol.MaxSeated)] {
		f.healthy[protocol.UUID(id)] = true
	}
	return f
}

// news is what a feed is to tell next: the whole roster, or else some changes of
// observers, or else the next state of the servers, or nothing.
type news struct {
	next    *state
	changes []observerChange

	// whole says that history does not reach what the feed has told. Next is
	// then the latest state, and the rest is the observers as of that moment.
	whole     bool
	mark      observerMark
	observers []observer
}

// maxChangesSent keeps a message of changes well under the limit on its size.
const maxChangesSent = 128

func (s *Service) newsFor(f *feed) news {
	s.mu.Lock()
	defer s.mu.Unlock()
	changes, follows := s.census.since(f.observers)
	if f.serversOnly {
		changes, follows = nil, true
	}
	i, last := slices.Index(s.history, f.told), len(s.history)-1
	if i < 0 || !follows {
		n := news{next: s.history[last], whole: true, mark: s.census.mark()}
		if !f.serversOnly {
			n.observers = slices.AppendSeq(make([]observer, 0, len(s.census.byKey)), maps.Values(s.census.byKey))
		}
		return n
	}
	changes = changes[:min(len(changes), maxChangesSent)]
	if later := slices.IndexFunc(changes, func(c observerChange) bool { return c.revision > f.told.revision }); later >= 0 {
		changes = changes[:later]
	}
	if len(changes) > 0 || i == last {
		return news{changes: changes}
	}
	return news{next: s.history[i+1]}
}

// feed is what one watcher of the roster has been told. It holds one state and
// the events of one message, however far behind the watcher is.
type feed struct {
	told *state
	// observers stays zero for a watcher of the servers only.
	observers   observerMark
	serversOnly bool

	leader  string
	healthy map[uuid.UUID]bool
	// doubted says since when a member's health has not been as told.
	doubted map[uuid.UUID]time.Time
	events  []*wire.MembershipEvent
}

// restart tells the whole roster. It sends all but its last page.
func (f *feed) restart(n news, h rsm.Health, send func(proto.Message) error) error {
	roster := n.next.roster(h)
	f.told, f.leader = n.next, roster.GetLeader()
	clear(f.healthy)
	clear(f.doubted)
	for _, m := range roster.GetMembers() {
		f.healthy[protocol.UUID(m.GetId())] = m.GetHealthy()
	}
	if !f.serversOnly {
		f.observers = n.mark
	}
	roster.Version, roster.Observers = roster.GetVersion()+f.observers.version, n.mark.count

	slices.SortFunc(n.observers, func(a, b observer) int { return cmp.Compare(a.key(), b.key()) })
	page, size := &wire.MembershipEvent{Type: string(membership.EventRoster), Roster: roster}, 0
	for _, o := range n.observers {
		if size >= pageBytes {
			if err := send(&wire.MembershipEvents{Events: []*wire.MembershipEvent{page}}); err != nil {
				return err
			}
			page, size = &wire.MembershipEvent{Type: protocol.EventMoreRoster, Roster: &wire.MembershipRoster{}}, 0
		}
		shown := o.shown()
		page.Roster.Members, size = append(page.Roster.Members, shown), size+proto.Size(shown)
	}
	f.events = append(f.events, page)
	return nil
}

func (f *feed) advanceObservers(changes []observerChange) {
	for _, c := range changes {
		f.observers = c.after
		for _, kind := range c.events {
			f.emit(kind).Member = c.subject().shown()
		}
	}
}

func (f *feed) advance(next *state, h rsm.Health) {
	old := f.told
	f.told = next
	for _, c := range changes(old, next) {
		f.emitMember(c.kind, c.member, h)
		if c.kind == membership.EventLeft {
			delete(f.healthy, c.member.id)
			delete(f.doubted, c.member.id)
		}
	}
	if old.joint() != next.joint() {
		f.emit(membership.EventJoint)
	}
	goal := next.targets()
	if !slices.EqualFunc(old.targets(), goal, func(a, b *wire.MembershipTarget) bool { return proto.Equal(a, b) }) {
		f.emit(membership.EventGoal).Roster.Goal = goal
	}
}

// observe reports the changes of leader and health that are due, and returns
// when the next may be, or zero.
func (f *feed) observe(h rsm.Health, now time.Time) (due time.Time) {
	if leader := f.told.nameOf(h.Leader); leader != f.leader {
		f.leader = leader
		f.emit(membership.EventLeader)
	}
	for _, m := range f.told.members {
		// Without a leader nothing is known, which is not news of any member.
		if !m.seated() || h.Leader == 0 || healthy(h)(m.acting().id) == f.healthy[m.id] {
			delete(f.doubted, m.id)
			continue
		}
		if _, ok := f.doubted[m.id]; !ok {
			f.doubted[m.id] = now
		}
		if at := f.doubted[m.id].Add(healthDebounce); !at.After(now) {
			delete(f.doubted, m.id)
			f.healthy[m.id] = !f.healthy[m.id]
			f.emitMember(membership.EventHealth, m, h)
		} else if due.IsZero() || at.Before(due) {
			due = at
		}
	}
	return due
}

func (f *feed) emit(kind membership.EventType) *wire.MembershipEvent {
	event := &wire.MembershipEvent{Type: string(kind), Roster: f.told.summary(f.leader)}
	event.Roster.Version += f.observers.version
	f.events = append(f.events, event)
	return event
}

func (f *feed) emitMember(kind membership.EventType, m *member, h rsm.Health) {
	shown := m.shown(h)
	shown.Healthy = f.healthy[m.id]
	f.emit(kind).Member = shown
}

// flush returns the events so far, with the position to resume from after them.
func (f *feed) flush() *wire.MembershipEvents {
	position := &wire.MembershipPosition{
		Revision: f.told.revision, Index: f.told.index, Leader: f.leader,
		ObserversVersion: f.observers.version, ObserversPosition: f.observers.position,
	}
	for _, m := range f.told.members {
		if m.seated() && f.healthy[m.id] {
			position.Healthy = append(position.Healthy, m.id[:])
		}
	}
	events := f.events
	f.events = nil
	return &wire.MembershipEvents{Events: events, Position: position}
}

// change is a member that joined, changed or left.
type change struct {
	kind   membership.EventType
	member *member
}

// changes returns how the members of next differ from those of old, health aside.
func changes(old, next *state) []change {
	if old.version == next.version {
		return nil
	}
	var found []change
	for _, m := range old.members {
		if m.seated() && next.memberByID(m.id) == nil {
			found = append(found, change{membership.EventLeft, m})
		}
	}
	for _, m := range next.members {
		if !m.seated() {
			continue
		}
		if was := old.memberByID(m.id); was == nil {
			found = append(found, change{membership.EventJoined, m})
		} else if !proto.Equal(was.shown(rsm.Health{}), m.shown(rsm.Health{})) {
			found = append(found, change{membership.EventChanged, m})
		}
	}
	return found
}
