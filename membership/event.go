package membership

import (
	"context"
	"iter"

	"github.com/quorate/quorate/internal/wire"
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
	// zone, tags, protocol or disk. Its ID is the same.
	EventChanged EventType = "changed"
	// EventHealth says that Event.Member has been healthy, or has not, for
	// half a second.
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
	// Roster always has its Version, Joint and Leader. It has Members only in
	// an EventRoster, and Goal only in that and in an EventGoal.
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
func (m *Manager) Watch(ctx context.Context) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		position := &wire.MembershipWatch_Roster{Roster: &wire.MembershipPosition{}}
		for batch, err := range watch[wire.MembershipEvents](ctx, m.conn, &wire.MembershipWatch{Kind: position}) {
			if err != nil {
				yield(Event{}, err)
				return
			}
			for _, e := range batch.GetEvents() {
				if !yield(Event{EventType(e.GetType()), decodeRoster(e.GetRoster()), decodeMember(e.GetMember())}, nil) {
					return
				}
			}
			position.Roster = batch.GetPosition()
		}
	}
}
