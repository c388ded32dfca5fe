package sim

import (
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/google/uuid"
)

// dice is a source of choices. Each host has its own, and a step has those of its Seed. So taking
// one step out of a story changes few of the other choices.
type dice struct{ *rand.Rand }

func newDice(seed, stream uint64) dice {
	// Consecutive seeds are spread out first, since PCG's first outputs for them are alike.
	return dice{rand.New(rand.NewPCG(seed*0x9e3779b97f4a7c15+stream, stream*0xbf58476d1ce4e5b9+seed))}
}

// fork returns independent dice.
func (d dice) fork() dice { return newDice(d.Uint64(), 0) }

// oneIn reports true one time in n, and never if n is zero.
func (d dice) oneIn(n int) bool { return n > 0 && d.IntN(n) == 0 }

func (d dice) upTo(limit time.Duration) time.Duration {
	if limit <= 0 {
		return 0
	}
	return time.Duration(d.Int64N(int64(limit) + 1))
}

func (d dice) uuid() (id uuid.UUID) {
	binary.BigEndian.PutUint64(id[:], d.Uint64())
	binary.BigEndian.PutUint64(id[8:], d.Uint64())
	return id
}

func pick[T any](d dice, from ...T) T { return from[d.IntN(len(from))] }

func shuffled[T any](d dice, all []T) []T {
	all = slices.Clone(all)
	d.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	return all
}
