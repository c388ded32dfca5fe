package membersvc

import (
	"slices"

	"github.com/quorate/quorate/internal/rsm"
)

// seatTest says whether a seat can be counted on.
type seatTest func(rsm.Seat) bool

func answering(h rsm.Health) seatTest {
	return func(id rsm.Seat) bool { return h.Seats[id].Answering }
}

func healthy(h rsm.Health) seatTest {
	return func(id rsm.Seat) bool {
		p := h.Seats[id]
		return p.Answering && p.CaughtUp
	}
}

// margin returns by how many the seats that pass outnumber those that do not.
func margin(seats []rsm.Seat, pass seatTest) int {
	n := 0
	for _, id := range seats {
		if pass(id) {
			n++
		} else {
			n--
		}
	}
	return n
}

func majority(seats []rsm.Seat, pass seatTest) bool { return margin(seats, pass) > 0 }

// quorate reports whether the seats that pass can commit under c.
func quorate(c rsm.Configuration, pass seatTest) bool {
	return majority(c.Voters, pass) && (!c.Joint() || majority(c.Outgoing, pass))
}

// subtract returns a copy of seats without those in drop.
func subtract(seats, drop []rsm.Seat) []rsm.Seat {
	return failing(seats, func(id rsm.Seat) bool { return slices.Contains(drop, id) })
}

// failing returns a copy of seats without those that pass.
func failing(seats []rsm.Seat, pass seatTest) []rsm.Seat {
	return slices.DeleteFunc(slices.Clone(seats), pass)
}
