package membersvc

import (
	"slices"

	"github.com/quorate/quorate/internal/rsm"
)

// seatTest reports whether a seat counts towards a majority.
type seatTest func(rsm.Seat) bool

func answering(h rsm.Health) seatTest {
	return func(id rsm.Seat) bool { return h.Seats[id].Answering }
}

func healthy(h rsm.Health) seatTest {
	return func(id rsm.Seat) bool { return h.Seats[id].Answering && h.Seats[id].CaughtUp }
}

// margin returns the number of seats for which pass is true, minus the number for which it is
// false. It is positive if the first are a majority.
func margin(seats []rsm.Seat, pass seatTest) int { return 2*count(seats, pass) - len(seats) }

func majority(seats []rsm.Seat, pass seatTest) bool { return margin(seats, pass) > 0 }

// subtract returns a copy of seats without those in drop.
func subtract(seats, drop []rsm.Seat) []rsm.Seat {
	return failing(seats, func(id rsm.Seat) bool { return slices.Contains(drop, id) })
}

// failing returns a copy of seats without those that pass.
func failing(seats []rsm.Seat, pass seatTest) []rsm.Seat {
	return slices.DeleteFunc(slices.Clone(seats), pass)
}

// passing returns a copy of seats with only those that pass.
func passing(seats []rsm.Seat, pass seatTest) []rsm.Seat {
	return subtract(seats, failing(seats, pass))
}
