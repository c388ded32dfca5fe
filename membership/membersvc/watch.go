package membersvc

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/quota"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/membership/internal/protocol"
)

// These are how long a change must last before a watcher is sent it: healthDebounce for a member's
// health, and blockerDebounce for what an operation is waiting for. Otherwise every newcomer and
// every election would cause an alarm that is over at once.
const (
	healthDebounce  = 500 * time.Millisecond
	blockerDebounce = 100 * time.Millisecond
)

// Watch implements [rsm.Watcher]. It streams the changes of the roster, the status of one
// operation, or the probes of one observer.
func (s *Service) Watch(ctx context.Context, request []byte, _ rsm.ReadState, turn *quota.Turn, send func([]byte) error) error {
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
		return s.watchRoster(ctx, &w, turn, sendMessage)
	case *wire.MembershipWatch_Observer:
		return s.watchObserver(ctx, kind.Observer, sendMessage)
	}
	return rsm.Errorf(rsm.ErrInvalid, "this version does not know that kind of membership watch")
}

// watchObserver serves the stream that an observer's process keeps open. It sends each probe, which
// asks the process to show that it is running because another wants its name. It ends once the
// process no longer holds its name on a live lease.
func (s *Service) watchObserver(ctx context.Context, p *wire.ObserverProcess, send func(proto.Message) error) error {
	err := checkProcess(p)
	for sent := (*wire.ObserverCall)(nil); err == nil; {
		o, changed := s.liveObserver(p)
		if changed == nil {
			return ctx.Err() // If this node has discarded its state, ctx has the reason.
		}
		call := &wire.ObserverCall{}
		if o.GetProbed() > o.GetReplied() {
			call.Probe = o.GetProbed()
		}
		if sent == nil || call.GetProbe() > sent.GetProbe() {
			if err := send(call); err != nil {
				return err
			}
			sent = call
		}
		err = await(ctx, changed, nil, time.Time{})
	}
	return err
}

// watchOperation streams an operation's status. It sends the status at once, again whenever a new
// WaitingFor has lasted for blockerDebounce, and finally as soon as the operation ends.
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

// await waits until either channel is closed, or until due if that is set.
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

// feed is the state of one watcher of the roster. However far behind the watcher is, the feed
// holds only one state and the events of one message.
type feed struct {
	serversOnly bool

	// These four are what the watcher has been sent. With serversOnly, the version in observers is zero.
	sent      *state
	observers *wire.ObserverHeader
	leader    string
	healthy   map[uuid.UUID]bool

	// differsSince has the time since which a member's health has differed from what was sent.
	differsSince map[uuid.UUID]time.Time
	events       []*wire.MembershipEvent
}

func (s *Service) watchRoster(ctx context.Context, w *wire.MembershipWatch, turn *quota.Turn, send func(proto.Message) error) error {
	f, signal := s.newFeed(w), &s.anyChanged
	if f.serversOnly {
		signal = &s.changed
	}
	awaitTurn := func() error { return turn.Await(ctx, pageBytes) }
	for {
		if err := awaitTurn(); err != nil {
			return err
		}
		changed := signal.Changed()
		health, observed := s.health()
		var due time.Time
		next, changes, inHistory := s.nextFor(f)
		switch {
		case !inHistory:
			if err := s.sendRoster(f, health, send, awaitTurn); err != nil {
				return err
			}
		case next != nil:
			f.advance(next, health)
		default:
			for _, c := range changes {
				f.observers = c.header
				for _, kind := range c.events {
					f.emit(kind).Member = cmp.Or(c.is, c.was).encode()
				}
			}
			due = f.observe(health, time.Now())
		}
		if len(f.events) > 0 {
			if err := send(f.flush()); err != nil {
				return err
			}
		}
		turn.End()
		if (next != nil || len(changes) > 0) && ctx.Err() == nil {
			continue
		}
		if err := await(ctx, changed, observed, due); err != nil {
			return err
		}
	}
}

// newFeed returns a feed that resumes from the position in w, if the history still includes it.
func (s *Service) newFeed(w *wire.MembershipWatch) *feed {
	from := w.GetRoster()
	f := &feed{
		serversOnly: w.GetServersOnly(), observers: &wire.ObserverHeader{Version: from.GetObserversVersion(), Position: from.GetObserversPosition()},
		leader: from.GetLeader(), healthy: map[uuid.UUID]bool{}, differsSince: map[uuid.UUID]time.Time{},
	}
	for _, id := range from.GetHealthy()[:min(len(from.GetHealthy()), protocol.MaxSeated)] {
		f.healthy[protocol.UUID(id)] = true
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	f.sent = find(s.history, func(past *state) bool {
		return past.revision != 0 && past.revision == from.GetRevision() && past.index == from.GetIndex()
	})
	return f
}

// maxChangesSent keeps a message of changes well under the limit on a message's size.
const maxChangesSent = 128

// nextFor returns what f must send next: some changes of observers, or else the next state of the
// servers, or neither. It returns false if the history does not include what f last sent.
func (s *Service) nextFor(f *feed) (next *state, changes []observerChange, inHistory bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if changes, inHistory = s.observers.since(f.observers); f.serversOnly {
		changes, inHistory = nil, true
	}
	i := slices.Index(s.history, f.sent)
	if i < 0 || !inHistory {
		return nil, nil, false
	}
	changes = changes[:min(len(changes), maxChangesSent)]
	if later := slices.IndexFunc(changes, func(c observerChange) bool { return c.revision > f.sent.revision }); later >= 0 {
		changes = changes[:later]
	}
	if len(changes) > 0 || i == len(s.history)-1 {
		return nil, changes, true
	}
	return s.history[i+1], nil, true
}

// sendRoster restarts a feed from the whole roster. It leaves the last page in f.events, to be
// sent with the feed's position. It calls awaitTurn before it builds each page but the first.
func (s *Service) sendRoster(f *feed, h rsm.Health, send func(proto.Message) error, awaitTurn func() error) error {
	s.mu.Lock()
	latest, header := s.history[len(s.history)-1], s.observers.history[len(s.observers.history)-1].header
	sorted := func() []observer { return nil }
	if !f.serversOnly {
		sorted = s.observers.listing()
	}
	s.mu.Unlock()
	if latest.version == 0 {
		return nil // This node has no state yet, which is not the same as an empty roster.
	}
	if f.serversOnly {
		header = &wire.ObserverHeader{Count: header.GetCount()}
	}
	roster := latest.roster(h, header, s.versions.Load())
	f.sent, f.observers, f.leader = latest, header, roster.GetLeader()
	clear(f.healthy)
	clear(f.differsSince)
	for _, m := range roster.GetMembers() {
		f.healthy[protocol.UUID(m.GetId())] = m.GetHealthy()
	}

	page, size := &wire.MembershipEvent{Type: string(membership.EventRoster), Roster: roster}, 0
	for _, o := range sorted() {
		if size >= pageBytes {
			if err := send(&wire.MembershipEvents{Events: []*wire.MembershipEvent{page}}); err != nil {
				return err
			}
			if err := awaitTurn(); err != nil {
				return err
			}
			page, size = &wire.MembershipEvent{Type: protocol.EventMoreRoster, Roster: &wire.MembershipRoster{}}, 0
		}
		m := o.encode()
		page.Roster.Members, size = append(page.Roster.Members, m), size+proto.Size(m)
	}
	f.events = append(f.events, page)
	return nil
}

// advance adds the events that lead from the state that was sent to the next one.
func (f *feed) advance(next *state, h rsm.Health) {
	old := f.sent
	f.sent = next
	for _, c := range changes(old, next) {
		f.emitMember(c.kind, c.member, h)
		if c.kind == membership.EventLeft {
			delete(f.healthy, c.member.id)
			delete(f.differsSince, c.member.id)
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

// observe adds the events for a change of leader, and for changes of health that have lasted for
// healthDebounce. It returns the time at which the next pending change of health will have lasted
// that long, or zero if none is pending.
func (f *feed) observe(h rsm.Health, now time.Time) (due time.Time) {
	if leader := f.sent.nameOf(h.Leader); leader != f.leader {
		f.leader = leader
		f.emit(membership.EventLeader)
	}
	for _, m := range f.sent.members {
		// Without a leader every member's health is unknown, which is not reported as a change.
		if !m.seated() || h.Leader == 0 || healthy(h)(m.activeSeat().id) == f.healthy[m.id] {
			delete(f.differsSince, m.id)
			continue
		}
		if _, ok := f.differsSince[m.id]; !ok {
			f.differsSince[m.id] = now
		}
		if at := f.differsSince[m.id].Add(healthDebounce); !at.After(now) {
			delete(f.differsSince, m.id)
			f.healthy[m.id] = !f.healthy[m.id]
			f.emitMember(membership.EventHealth, m, h)
		} else if due.IsZero() || at.Before(due) {
			due = at
		}
	}
	return due
}

func (f *feed) emit(kind membership.EventType) *wire.MembershipEvent {
	roster := &wire.MembershipRoster{Version: f.sent.version + f.observers.GetVersion(), Joint: f.sent.joint(), Leader: f.leader}
	f.events = append(f.events, &wire.MembershipEvent{Type: string(kind), Roster: roster})
	return f.events[len(f.events)-1]
}

func (f *feed) emitMember(kind membership.EventType, m *member, h rsm.Health) {
	encoded := m.encode(h)
	encoded.Healthy = f.healthy[m.id]
	f.emit(kind).Member = encoded
}

// flush returns the pending events, and the position from which a watch can resume after them.
func (f *feed) flush() *wire.MembershipEvents {
	position := &wire.MembershipPosition{
		Revision: f.sent.revision, Index: f.sent.index, Leader: f.leader,
		ObserversVersion: f.observers.GetVersion(), ObserversPosition: f.observers.GetPosition(),
	}
	for _, m := range f.sent.members {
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

// changes returns how the members of next differ from those of old, ignoring health.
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
		} else if !proto.Equal(was.encode(rsm.Health{}), m.encode(rsm.Health{})) {
			found = append(found, change{membership.EventChanged, m})
		}
	}
	return found
}
