package membership

import (
	"cmp"
	"context"
	"iter"

	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership/internal/protocol"
)

// EventType says what an [Event] reports. Later versions may add types.
type EventType string

// The types of event.
const (
	// EventRoster replaces all that the watcher knew, by Event.Roster.
	EventRoster EventType = "roster"
	// EventJoined and EventLeft say that Event.Member came or went.
	EventJoined EventType = "joined"
	EventLeft   EventType = "left"
	// EventChanged says that Event.Member has another role, name, address,
	// zone, tags, protocol, disk or lease. Its ID is the same.
	EventChanged EventType = "changed"
	// EventHealth says that Event.Member has been healthy, or has not, for
	// half a second; or, of an observer, that its lease has ended or it is back.
	EventHealth EventType = "health"
	// EventLeader, EventJoint and EventGoal say that the field of that name in
	// Event.Roster has changed.
	EventLeader EventType = "leader"
	EventJoint  EventType = "joint"
	EventGoal   EventType = "goal"
)

// Event is a change of the roster.
type Event struct {
	Type EventType
	// Roster always has its Version, Joint and Leader. It has Members and Observers
	// only in an EventRoster, and Goal only in that and in an EventGoal.
	Roster Roster
	// Member is set if the event is about one.
	Member Member
}

// Watch yields the roster and then every change to it, in order, until ctx
// ends or the loop is left. An error is the last thing yielded.
//
// It carries on by itself after a change of leader or of server. Where it cannot
// tell every change, because the reader was too slow or the node was restored
// from a snapshot, it yields the whole roster again.
//
// Of the options, only [ServersOnly] has a bearing on it.
func (m *Manager) Watch(ctx context.Context, options ...ReadOption) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		position := &wire.MembershipWatch_Roster{Roster: &wire.MembershipPosition{}}
		request := &wire.MembershipWatch{Kind: position, ServersOnly: readOptionsOf(options).serversOnly}
		var event Event
		for batch, err := range watch[wire.MembershipEvents](ctx, m.conn(), request) {
			if err != nil {
				yield(Event{}, err)
				return
			}
			for _, e := range batch.GetEvents() {
				if kind := EventType(e.GetType()); kind == protocol.EventMoreRoster {
					event.Roster.Members = append(event.Roster.Members, decodeRoster(e.GetRoster()).Members...)
				} else {
					event = Event{kind, decodeRoster(e.GetRoster()), decodeMember(e.GetMember())}
				}
				if batch.GetPosition() != nil && !yield(event, nil) {
					return
				}
			}
			position.Roster = cmp.Or(batch.GetPosition(), position.Roster)
		}
	}
}
