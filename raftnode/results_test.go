package raftnode_test

import (
	"errors"
	"strconv"
	"testing"

	"github.com/quorate/quorate/raftnode"
)

// verbose counts its commands, and answers each with the largest result.
type verbose struct{}

func (verbose) Apply(tx raftnode.Tx, _ []byte) ([]byte, error) {
	tx.Set("n", []byte(strconv.Itoa(tallied(tx, "n")+1)))
	return make([]byte, 1<<20), nil
}

func TestRepeatWhoseResultWasDroppedSaysThatItWasApplied(t *testing.T) {
	const commands = 65
	run(t, func(t *testing.T, c cluster) {
		c.UseMachine(func(string) raftnode.Machine { return verbose{} })
		c.foundLarge("a")
		for i := range commands {
			check(t, errorOf(c.Node("a").Propose(c.ctx, nil, raftnode.WithIdempotencyKey(strconv.Itoa(i)))))
		}
		for _, p := range []proposer{c.Node("a"), c.Client("app")} {
			_, err := p.Propose(c.ctx, nil, raftnode.WithIdempotencyKey("0"))
			wantError(t, err, raftnode.ErrResultDropped, raftnode.ErrOutcomeUnknown)
			if wantWords(t, err.Error(), "was applied"); errors.Is(err, raftnode.ErrNotApplied) {
				t.Errorf("%v matches ErrNotApplied", err)
			}
			if result, err := p.Propose(c.ctx, nil, raftnode.WithIdempotencyKey("1")); len(result) != 1<<20 {
				t.Errorf("a repeat whose result is kept got %d bytes, %v", len(result), err)
			}
		}
		check(t, c.Node("a").Read(c.ctx, func(v raftnode.View) error {
			if n := tallied(v, "n"); n != commands {
				t.Errorf("%d commands were applied %d times", commands, n)
			}
			return nil
		}))
	})
}
