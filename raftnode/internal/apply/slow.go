package apply

import (
	"fmt"
	"strings"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/quorate/quorate/internal/rsm"
)

const (
	// SlowStep is how long an entry, or a commit with its hooks, may take before it is reported.
	SlowStep = 100 * time.Millisecond
	// slowLogGap is the least time between two "slow apply" warnings in the node's log.
	slowLogGap = 10 * time.Second
)

type slowSteps struct {
	// costliest is the command of the open transaction that took longest.
	costliest cost
	logged    time.Time
	// hooked lists the commands of the open transaction that have added AfterCommit hooks.
	hooked []hookedCommand
}

// hookedCommand is a command whose hooks are those of the transaction from the previous command's
// end up to its own.
type hookedCommand struct {
	cost
	end int
}

// noteHooks records that the transaction has the given number of hooks after a command.
func (s *slowSteps) noteHooks(hooks int, command cost) {
	if last := len(s.hooked) - 1; last < 0 && hooks > 0 || last >= 0 && hooks > s.hooked[last].end {
		s.hooked = append(s.hooked, hookedCommand{command, hooks})
	}
}

// runHooks runs the transaction's AfterCommit hooks. It returns how long they took, and the command
// whose hooks took longest.
func (a *Applier) runHooks() (spent time.Duration, costliest cost) {
	hooks, next, began := a.tx.Hooks(), 0, a.Now()
	a.slow.noteHooks(len(hooks), cost{}) // The first transaction of an epoch has hooks, and no command.
	for _, command := range a.slow.hooked {
		for ; next < command.end; next++ {
			hooks[next]()
		}
		command.took = a.Now().Sub(began) - spent
		if spent += command.took; command.took >= costliest.took {
			costliest = command.cost
		}
	}
	clear(a.slow.hooked)
	a.slow.hooked = a.slow.hooked[:0]
	return spent, costliest
}

// cost is how long a command took to apply. The zero value stands for no command.
type cost struct {
	service rsm.ServiceID
	body    []byte
	stamp   rsm.Stamp
	took    time.Duration
}

// reportSlow records in Progress that an entry or a commit was slow. It also logs a warning, unless
// one was logged within slowLogGap.
func (a *Applier) reportSlow(step string, took time.Duration, costliest cost) {
	now, took := a.Now(), took.Round(time.Millisecond)
	text := fmt.Sprintf("%s: %s took %v", now.UTC().Format(time.RFC3339), step, took)
	attrs := []any{"step", step, "took", took}
	if costliest.stamp.Position != 0 {
		id, body := costliest.service, costliest.body
		what, stamp, share := a.describe(id, body), costliest.stamp, costliest.took.Round(time.Millisecond)
		text += fmt.Sprintf("; costliest command: %v %s (%d bytes, %v), proposed by %s", id, what, len(body), share, stamp.Proposer)
		attrs = append(attrs, "service", id.String(), "command", what, "bytes", len(body), "command_took", share,
			"proposer", stamp.Proposer, "caller", stamp.Caller())
	}
	a.Progress.LastSlowStep.Store(new(strings.ToValidUTF8(text, "?")))
	count := a.Progress.SlowSteps.Add(1)
	if now.Sub(a.slow.logged) >= slowLogGap {
		a.slow.logged = now
		a.Logger.Warn("slow apply", append(attrs, "count", count)...)
	}
}

// describe returns a command's kind and subject, if its service can tell them.
func (a *Applier) describe(id rsm.ServiceID, body []byte) string {
	if service := a.Services[id]; service != nil {
		if inspection, _ := service.Inspect(body); inspection.Describe != nil {
			return inspection.Describe()
		}
	}
	return "command"
}

// describeInEntry describes the command with the given ordinal, or returns "" if e has none.
func (a *Applier) describeInEntry(e *pb.Entry, ordinal int) string {
	var entry unpacked
	if data, _, err := commandsOf(e); err != nil || entry.read(data) != nil || ordinal >= len(entry.commands) {
		return ""
	}
	c := entry.commands[ordinal]
	id, stamp := rsm.ServiceOf(c.service), rsm.Stamp{Proposer: c.proposer, Client: c.client}
	return fmt.Sprintf("%v %s (%d bytes), proposed by %q", id, a.describe(id, c.body), len(c.body), stamp.Caller())
}
