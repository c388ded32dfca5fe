package core

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// Replicas apply and report in a random order, and lose reports. Each takes one of a
// few sides at one command. None may be outvoted unless a majority took another side,
// and in the end each must know where it stands, and at which command it differs.
func TestAgreementOutvotesExactlyTheMinority(t *testing.T) {
	const commands = 40
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		var config rsm.Configuration
		fork, sides, replicas := 1+random.Uint64N(commands), map[rsm.Seat]uint64{}, map[rsm.Seat]*agreement{}
		for seat := range rsm.Seat(2 + random.IntN(5)) {
			config.Voters = append(config.Voters, seat+1)
			sides[seat+1], replicas[seat+1] = uint64(max(0, random.IntN(5)-2)), new(newAgreement(seat+1, 0, 0))
		}
		inMajority := func(seat rsm.Seat) bool {
			same := slices.DeleteFunc(slices.Clone(config.Voters), func(other rsm.Seat) bool { return sides[other] != sides[seat] })
			return len(same) > len(config.Voters)/2
		}
		someMajority := slices.ContainsFunc(config.Voters, inMajority)
		apply := func(seat rsm.Seat) {
			if a := replicas[seat]; a.own.last < commands {
				digest := a.own.last + 1
				if digest >= fork {
					digest += 1000 * sides[seat]
				}
				a.applied([]CommandDigest{{Digest: digest}})
			}
		}
		hear := func(from, to rsm.Seat, report *wire.Digests) {
			if from == to {
				return
			}
			replicas[to].hear(from, report)
			replicas[to].confirm(config)
			if d := replicas[to].dispute(config); d != nil && d.outvoted && (inMajority(to) || !someMajority) {
				t.Fatalf("seed %d: seat %d was outvoted, and the sides are %v", seed, to, sides)
			}
		}
		anySeat := func() rsm.Seat { return config.Voters[random.IntN(len(config.Voters))] }
		for range 200 {
			apply(anySeat())
			from := anySeat()
			hear(from, anySeat(), replicas[from].latest())
		}
		for range commands {
			for _, seat := range config.Voters {
				apply(seat)
			}
		}
		for range 5 {
			for _, from := range config.Voters {
				for _, to := range config.Voters {
					hear(from, to, replicas[from].latest())
					hear(from, to, replicas[from].reportFor(to))
				}
			}
		}
		for _, seat := range config.Voters {
			d := replicas[seat].dispute(config)
			if (d == nil) != inMajority(seat) || d != nil && (d.outvoted != someMajority || !d.earliest.exact() || d.earliest.differs != fork) {
				t.Fatalf("seed %d: the sides are %v from command %d, and seat %d has the dispute %+v", seed, sides, fork, seat, d)
			}
		}
	}
}

func TestDifferenceOlderThanTheRememberedDigestsIsStillNoticed(t *testing.T) {
	a, b := newAgreement(1, 0, 0), newAgreement(2, 0, 0)
	for position := range uint64(maxDigests + 10) {
		a.applied([]CommandDigest{{Digest: position}})
		b.applied([]CommandDigest{{Digest: position + 1}})
	}
	b.hear(1, a.latest())
	a.hear(2, b.reportFor(1))
	d := a.dispute(rsm.Configuration{Voters: seats{1, 2}})
	if d == nil || d.earliest.exact() || d.earliest.differs != 11 || len(a.own.ring) != maxDigests {
		t.Fatalf("the dispute is %+v, with %d digests kept", d, len(a.own.ring))
	}
}

func TestJointConfigurationConfirmsOnlyWhatBothHalvesShare(t *testing.T) {
	a, joint := newAgreement(1, 5, 7), rsm.Configuration{Voters: seats{1, 2, 4}, Outgoing: seats{1, 2, 3}}
	same := &wire.Digests{First: 5, Digests: []uint64{7}}
	a.hear(4, same)
	if a.confirm(joint); a.confirmed != 0 {
		t.Fatalf("the incoming voters alone confirmed position %d", a.confirmed)
	}
	a.hear(3, same)
	if a.confirm(joint); a.confirmed != 5 {
		t.Fatalf("both halves confirmed position %d", a.confirmed)
	}
}
