package membership

import (
	"context"
	"iter"

	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership/internal/protocol"
)

// EventType says what an [Event] reports. Later versions may add types.
type EventType string

// The types of event.
const (
	// EventRoster carries the whole roster in Event.Roster. It replaces all earlier events.
	EventRoster EventType = "roster"
	// EventJoined and EventLeft say that Event.Member joined or left.
	EventJoined EventType = "joined"
	EventLeft   EventType = "left"
	// EventChanged says that Event.Member has a different role, name, address,
	// zone, tags, build, versions, disk or lease. Its ID is the same.
	EventChanged EventType = "changed"
	// EventHealth says that a server's health has changed, and has stayed that way for half a
	// second. For an observer, it says that the observer's lease ended or that the observer
	// rejoined.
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
	// Roster always has its Version, Joint and Leader. It has Goal only in an EventRoster and
	// an EventGoal, and the rest only in an EventRoster. No event reports a raise of the cluster's versions.
	Roster Roster
	// Member is the member that the event is about, if any.
	Member Member
}

// Watch yields the roster and then every change to it, in order, until ctx
// ends or the loop is left. An error is the last thing yielded.
//
// It resumes by itself after a change of leader or of server. If it cannot
// report every change, because the reader was too slow or the node was restored
// from a snapshot, it yields the whole roster again.
//
// Of the options, only [ServersOnly] affects it.
func (m *Manager) Watch(ctx context.Context, options ...ReadOption) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		position := &wire.MembershipWatch_Roster{Roster: &wire.MembershipPosition{}}
		request := &wire.MembershipWatch{Kind: position, ServersOnly: collect(options).serversOnly}
		var event Event
		for batch, err := range watch[wire.MembershipEvents](ctx, m.conn(), request) {
			if err != nil {
				yield(Event{}, err)
				return
			}
			var events []Event
			for _, e := range batch.GetEvents() {
				if kind := EventType(e.GetType()); kind == protocol.EventMoreRoster {
					event.Roster.Members = append(event.Roster.Members, decodeRoster(e.GetRoster()).Members...)
				} else {
					event = Event{kind, decodeRoster(e.GetRoster()), decodeMember(e.GetMember())}
				}
				events = append(events, event)
			}
			if batch.GetPosition() == nil {
				continue // It is a page of a roster that continues in the next batch.
			}
			// Nothing here keeps the batch or a yielded event while the caller is in its loop.
			position.Roster, event = batch.GetPosition(), Event{}
			for i, next := range events {
				if events[i] = (Event{}); !yield(next, nil) {
					return
				}
			}
		}
	}
}
