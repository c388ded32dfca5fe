package sim

import (
	"bytes"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/raftnode/internal/core"
	"github.com/quorate/quorate/raftnode/internal/outside"
	"github.com/quorate/quorate/raftnode/internal/trace"
)

const (
	atMostOnce   = "a command is applied at most once"
	trueOutcomes = "a caller is told the true outcome"
	clusterClock = "the cluster clock runs forward, and no faster than a real one"
)

// commandChecker follows each command from its caller through the committed log to every state.
//
// The log gives every command its place, so linearizability needs no search. It holds if each write
// is answered with the result that the model gives at its position, and each read with the model's
// state at a position no earlier than the commit index when the read began.
type commandChecker struct {
	w        *world
	attempts map[attemptID]*attempt
	keyed    map[string]*call
	// positions has what is known of each committed command, from position one on.
	positions    []position
	emptyEntries int
	// states has the hash of the state at each point at which a replica has stored it.
	states map[statePoint]uint64
	// time is the cluster time of the last entry. MaxAhead bounds how far the cluster clock can be ahead
	// of the fastest real clock, given the earliest that each command can have been stamped.
	time     rsm.Time
	maxAhead time.Duration
}

// call is a command, which its caller may attempt several times.
type call struct {
	command rsm.Command
	// applied has the positions at which it has reached its service.
	applied []uint64
}

type attemptID struct{ origin, serial uint64 }

// attempt is one proposal of a call, to one replica.
type attempt struct {
	// call is nil for the command of a leader's task.
	call  *call
	began instant
	term  uint64
	// positions has where it is in the committed log.
	positions []uint64
	// refused and unknown say what its caller was told, if it has been answered.
	answered, refused, unknown bool
}

type position struct {
	attempt *attempt
	entry   *entry
	time    rsm.Time
	// These are set once a replica has run the command. That never happens to a repeat.
	applied, rejected, fenced bool
	result                    []byte
	digest                    uint64
}

type statePoint struct{ index, position uint64 }

func newCommandChecker(w *world) commandChecker {
	return commandChecker{w: w, attempts: map[attemptID]*attempt{}, keyed: map[string]*call{}, states: map[statePoint]uint64{}, time: 1, maxAhead: 1}
}

// newCall returns the call for a command. Commands with the same idempotency key are one call.
func (c *commandChecker) newCall(command rsm.Command) *call {
	if command.Key == "" {
		return &call{command: command}
	}
	if c.keyed[command.Key] == nil {
		c.keyed[command.Key] = &call{command: command}
	}
	return c.keyed[command.Key]
}

// newKey returns an idempotency key that no other call has.
func (c *commandChecker) newKey() string { return "key-" + strconv.Itoa(len(c.keyed)) }

func (c *commandChecker) newAttempt(of *call, origin uint64, serial core.CallID, term uint64) *attempt {
	a := &attempt{call: of, began: c.w.now, term: term}
	c.attempts[attemptID{origin, uint64(serial)}] = a
	return a
}

// committed gives the commands of the next committed entry their positions.
func (c *commandChecker) committed(e *entry) {
	data, decoded := e.GetData(), &wire.Entry{}
	if e.GetType() == pb.EntryConfChangeV2 {
		change := &pb.ConfChangeV2{}
		c.w.must(proto.Unmarshal(data, change))
		data = change.GetContext()
	}
	if c.w.must(proto.Unmarshal(data, decoded)); len(data) == 0 {
		return
	}
	c.checkTime(e, rsm.Time(decoded.GetTime()))
	// The leader needs three empty entries in an election timeout, and a few for each deadline.
	if len(decoded.GetBundles()) == 0 {
		if c.emptyEntries++; c.emptyEntries > 10+4*(int(c.w.now/timeout)+len(c.positions)) {
			c.w.violate("no needless entries", "the log has %d empty entries, and %d commands", c.emptyEntries, len(c.positions))
		}
	}
	for _, bundle := range decoded.GetBundles() {
		for _, command := range bundle.GetCommands() {
			id := attemptID{bundle.GetOrigin(), command.GetSerial()}
			if c.attempts[id] == nil {
				c.attempts[id] = &attempt{}
			}
			c.place(c.attempts[id], e)
		}
	}
}

func (c *commandChecker) checkTime(e *entry, t rsm.Time) {
	switch {
	case t < c.time || t.Sub(c.time) > timeout:
		c.w.violate(clusterClock, "entry %d has the time %v, and the one before has %v", e.GetIndex(), time.Duration(t), time.Duration(c.time))
	case time.Duration(t)-fasterBy(e.seen, maxDrift) > c.maxAhead+time.Microsecond:
		c.w.violate(clusterClock, "entry %d has the time %v, which is later than any clock can have measured", e.GetIndex(), time.Duration(t))
	}
	c.time = t
}

func (c *commandChecker) place(a *attempt, e *entry) {
	at := uint64(len(c.positions) + 1)
	switch {
	case a.refused:
		c.w.violate(trueOutcomes, "a command is committed in entry %d, and its caller was told that it was not applied", e.GetIndex())
	case a.term != 0 && a.term != e.GetTerm():
		c.w.violate("a leader's command commits only in its term", "a command for term %d is committed in term %d", a.term, e.GetTerm())
	case len(a.positions) > 0 && (a.call == nil || !a.call.command.Repeatable && a.call.command.Key == ""):
		c.w.violate(atMostOnce, "the command at position %d is committed again at %d, in entry %d", a.positions[0], at, e.GetIndex())
	case a.unknown:
		c.w.count(unknownButApplied)
	}
	if a.call != nil {
		c.maxAhead = min(c.maxAhead, time.Duration(c.time)-fasterBy(a.began, maxDrift))
	}
	a.positions, c.positions = append(a.positions, at), append(c.positions, position{attempt: a, entry: e, time: c.time})
}

// applied checks a command that a replica has just run, against the model if it is the first to.
func (c *commandChecker) applied(r *replica, e trace.Applied) {
	r.spend()
	at := e.Stamp.Position
	if at > uint64(len(c.positions)) || c.positions[at-1].entry.GetIndex() != e.Stamp.Index {
		c.w.violate(stateMachineSafety, "%v gives position %d to a command of entry %d", r.host, at, e.Stamp.Index)
	}
	p := &c.positions[at-1]
	lost := errors.Is(e.Rejection, outside.ErrResultLost)
	if lost && (!p.applied || c.w.settings.form() != outside.InDatabase) {
		c.w.violate(outsideState, "%v skips the command at position %d, which its ledger cannot have", r.host, at)
	}
	if p.applied {
		if !lost && (p.rejected != (e.Rejection != nil) || !bytes.Equal(p.result, e.Result)) || p.digest != e.After {
			c.w.violate(stateMachineSafety, "the %v command at position %d has other effects on %v than it first had", e.Service, at, r.host)
		}
		return
	}
	p.applied, p.rejected, p.result, p.digest = true, e.Rejection != nil, bytes.Clone(e.Result), e.After
	p.fenced = e.Service == rsm.Machine && errors.Is(e.Rejection, kv.ErrFenced)
	if call := p.attempt.call; call != nil {
		// A command that was fenced leaves its idempotency key unused, so each repeat is fenced anew.
		fencedAgain := p.fenced && !slices.ContainsFunc(call.applied, func(at uint64) bool { return !c.positions[at-1].fenced })
		if len(call.applied) > 0 && !fencedAgain && (!call.command.Repeatable || call.command.Key != "") {
			c.w.violate(atMostOnce, "the command at position %d is applied again at %d", call.applied[0], at)
		}
		call.applied = append(call.applied, at)
	}
	c.w.model.apply(e, p.entry.seen)
	if e.Service == rsm.Membership {
		c.w.members.applied(e, r.process.members.Applying())
	}
}

// stored checks a replica's whole state after a transaction or a snapshot.
func (c *commandChecker) stored(r *replica, a core.Applied) {
	point, sum := statePoint{a.Last.Index, r.position()}, r.directory.state.sharedSum(c.w.settings.form())
	if first, known := c.states[point]; known && first != sum {
		c.w.violate(stateMachineSafety, "the state of %v as of entry %d differs from another's", r.host, point.index)
	}
	c.states[point] = sum
	if point.position > 0 && c.positions[point.position-1].entry.GetIndex() > point.index {
		c.w.count(entryAppliedInParts)
	}
	if a.Snapshot != nil || c.w.model.unaudited {
		c.w.model.audit(r)
	}
}

// answered checks the first reply to an attempt.
func (c *commandChecker) answered(r *replica, a *attempt, reply core.Reply) {
	w, err := c.w, reply.Err
	a.answered, a.unknown = true, errors.Is(err, rsm.ErrOutcomeUnknown)
	switch notApplied := errors.Is(err, rsm.ErrNotApplied); {
	case err != nil && notApplied == a.unknown:
		w.violate(trueOutcomes, "%v does not say whether a command may have been applied: %v", r.host, err)
	case errors.Is(err, rsm.ErrResultDropped):
		if w.count(resultLost); len(a.call.applied) == 0 {
			w.violate(trueOutcomes, "%v says of a command that has not been run: %v", r.host, err)
		}
	case a.unknown:
		if strings.Contains(err.Error(), "snapshot") {
			w.count(outcomeHidden)
		} else if strings.Contains(err.Error(), "too long ago") {
			w.count(keyForgotten)
		}
	case err != nil && !rsm.IsRejection(err):
		if a.refused = true; len(a.positions) > 0 {
			w.violate(trueOutcomes, "%v says of the command at position %d: %v", r.host, a.positions[0], err)
		}
	default:
		c.checkResult(r, a, reply)
		w.trigger(answers, r.host)
	}
}

// checkResult checks an answer that is a result or a rejection.
func (c *commandChecker) checkResult(r *replica, a *attempt, reply core.Reply) {
	places := a.positions
	if len(places) == 0 || r.position() < places[0] {
		c.w.violate(trueOutcomes, "%v answers a command that it has not applied", r.host)
	}
	if a.call.command.Key != "" {
		if places = a.call.applied; !slices.Equal(places, a.positions) {
			c.w.count(repeatDeduplicated)
		}
	}
	matched := false
	for _, at := range places {
		p := c.positions[at-1]
		if reply.Err != nil && !p.rejected && at <= r.position() {
			c.w.violate(trueOutcomes, "%v says of the command that was applied at position %d: %v", r.host, at, reply.Err)
		}
		matched = matched || p.applied && p.rejected == (reply.Err != nil) && bytes.Equal(p.result, reply.Result)
	}
	if !matched {
		c.w.violate(trueOutcomes, "%v answers the command at positions %v with a result that it did not have", r.host, places)
	}
}
