package raftnodetest

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"sync"

	"github.com/cespare/xxhash/v2"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/raftnode/internal/outside"
	"github.com/quorate/quorate/raftnode/internal/trace"
)

// effects describes what one command did, as text for a failure message.
type effects struct {
	digest  uint64
	outcome string
	writes  map[string]string // By stored key.
}

func effectsOf(digest uint64, writes iter.Seq[rsm.Write], result []byte, rejection error) effects {
	e := effects{digest: digest, outcome: "returned " + show(result, true), writes: map[string]string{}}
	if r, ok := errors.AsType[*rsm.Rejection](rejection); ok {
		e.outcome = fmt.Sprintf("rejected it with the code %.200q", r.Code)
	} else if rejection != nil {
		e.outcome = fmt.Sprintf("rejected it with the codes %q", rsm.EncodeError(rejection).GetCodes())
	}
	for w := range writes {
		if w.Deleted {
			e.writes[string(w.Key)] = "deleted it"
		} else {
			e.writes[string(w.Key)] = "wrote " + show(w.Value, true)
		}
	}
	return e
}

// contrast describes how one command's effects differed on two machines. The strings a and b name
// the machines, and inA and inB are the effects on each.
func contrast(a, b string, inA, inB effects) string {
	if inA.outcome != inB.outcome {
		return fmt.Sprintf("%s %s, and %s %s", a, inA.outcome, b, inB.outcome)
	}
	if keys := differingKeys(inA.writes, inB.writes); len(keys) > 0 {
		key := keys[0]
		return fmt.Sprintf("at the %v key %.200q, %s %s, and %s %s", rsm.ServiceID(key[0]), key[1:],
			a, cmp.Or(inA.writes[key], "left it alone"), b, cmp.Or(inB.writes[key], "left it alone"))
	}
	return fmt.Sprintf("%s and %s differ beyond the first 200 bytes of a value or of the result", a, b)
}

// application identifies one command in one epoch of one cluster. The command must have the same
// effects on every node, each time it is applied.
type application struct {
	history         history
	stamp           rsm.Stamp
	before, command uint64 // The running digest before the command, and a hash of the command.
}

// firstApplied is who first applied a command, and what that did.
type firstApplied struct {
	host string
	effects
}

// recorder compares the effects of the machine's commands as nodes apply them. Unlike a
// comparison of final states, that also finds a difference in a result, or on a node that
// has since stopped.
type recorder struct {
	mu    sync.Mutex // Guards what follows.
	first map[application]firstApplied
	// difference describes the first command that had different effects. Reported says that it has
	// been returned to the test.
	difference error
	reported   bool
}

func (r *recorder) record(host string, in history, applied trace.Applied) {
	if applied.Before == applied.After { // The cluster keeps no digests yet.
		return
	}
	if errors.Is(applied.Rejection, outside.ErrResultLost) {
		return
	}
	// The digest does not cover a database's results.
	digest := applied.After ^ xxhash.Sum64String(codeOf(applied.Rejection)) + xxhash.Sum64(applied.Result)
	key := application{in, applied.Stamp, applied.Before, xxhash.Sum64(applied.Command)}
	r.mu.Lock()
	defer r.mu.Unlock()
	first, seen := r.first[key]
	if seen && (first.digest == digest || r.difference != nil) {
		return
	}
	now := effectsOf(digest, applied.Writes, applied.Result, applied.Rejection)
	if !seen {
		r.first[key] = firstApplied{host, now}
		return
	}
	if host == first.host {
		host += " after a restart"
	}
	r.difference = fmt.Errorf("the machine's command %.200q, at position %d, had different effects: %s",
		applied.Command, applied.Stamp.Position, contrast(first.host, host, first.effects, now))
}

func codeOf(rejection error) string {
	return string(rsm.EncodeError(rejection).GetRejection().GetCode())
}

// report returns the first difference, unless the test has been told of one.
func (r *recorder) report() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.reported || r.difference == nil {
		return nil
	}
	r.reported = true
	return r.difference
}

// found reports whether any command has had different effects.
func (r *recorder) found() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.difference != nil
}
