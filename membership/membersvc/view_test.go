package membersvc

import (
	"math/bits"
	"testing"

	"pgregory.net/rapid"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/membership"
)

func TestToleranceIsTheMostFailuresThatCanNeverCostTheQuorum(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s, h := &state{}, rsm.Health{Leader: 1, Seats: map[rsm.Seat]rsm.Progress{}}
		joint, seats := rapid.Bool().Draw(t, "joint"), rapid.IntRange(1, 8).Draw(t, "seats")
		for id := range rsm.Seat(seats) {
			st := seat{id: id + 1, role: rapid.SampledFrom([]membership.Role{voter, voter, learner}).Draw(t, "role")}
			st.outgoing = joint && rapid.Bool().Draw(t, "outgoing")
			s.members = append(s.members, &member{seats: []seat{st}})
			h.Seats[st.id] = rsm.Progress{Answering: true, CaughtUp: rapid.IntRange(0, 4).Draw(t, "health") < 4}
		}
		fatal := seats // The fewest failures that leave no quorum.
		for failed := range uint(1) << seats {
			if !s.configuration().Quorum(func(id rsm.Seat) bool { return failed&(1<<(id-1)) == 0 && healthy(h)(id) }) {
				fatal = min(fatal, bits.OnesCount(failed))
			}
		}
		if got, want := (RosterView{s}).Tolerance(h), max(fatal-1, 0); got != want {
			t.Fatalf("the tolerance of %+v is %d, not %d", s.configuration(), got, want)
		}
	})
}
