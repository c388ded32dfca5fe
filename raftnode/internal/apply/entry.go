package apply

import (
	"errors"
	"fmt"
	"slices"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/raftnode/internal/core"
	"github.com/quorate/quorate/raftnode/internal/outside"
	"github.com/quorate/quorate/raftnode/internal/raftconf"
	"github.com/quorate/quorate/raftnode/internal/trace"
)

// commandsOf returns an entry's encoded commands, and the change of configuration that it
// carries, if any. A new leader's first entry has no data, which decodes to no commands.
func commandsOf(e *pb.Entry) (data []byte, change *pb.ConfChangeV2, err error) {
	switch e.GetType() {
	case pb.EntryNormal:
		return e.GetData(), nil, nil
	case pb.EntryConfChangeV2:
		change = &pb.ConfChangeV2{}
		err = proto.Unmarshal(e.GetData(), change)
		return change.GetContext(), change, err
	default:
		return nil, nil, fmt.Errorf("this build knows no entry of type %v; upgrade this node", e.GetType())
	}
}

// applyEntry runs one entry in the open transaction.
func (a *Applier) applyEntry(e *pb.Entry) error {
	data, change, err := commandsOf(e)
	if err != nil {
		return err
	}
	defer a.entry.release()
	if err := a.entry.read(data); err != nil {
		return err
	}
	a.cursor.Time = max(a.cursor.GetTime(), a.entry.time)
	commands := a.entry.commands[min(a.cursor.GetAhead(), uint64(len(a.entry.commands))):]
	if err := a.applyCommands(e.GetIndex(), commands, change); err != nil {
		return err
	}
	a.applied.Index, a.applied.Term, a.cursor.Ahead = e.GetIndex(), e.GetTerm(), 0
	return nil
}

// commitPart commits in the middle of an entry whose commands, together, might write more than
// the state can take in one batch.
//
// The state's applied index is then that of the previous entry, and its cursor says how many
// commands of this entry to skip. That is safe for any replica that continues from this state,
// after a crash or from a snapshot, because a committed entry is the same in every log.
func (a *Applier) commitPart() error {
	err := a.Flush()
	a.began = a.Now()
	return err
}

// applyCommands runs the commands of an entry. Change is the change of configuration that the
// entry carries, if any. It takes effect only if a command asks for it.
func (a *Applier) applyCommands(index uint64, commands []command, change *pb.ConfChangeV2) error {
	var (
		began     = a.Now()
		spent     time.Duration
		costliest cost
	)
	a.report.Digests = slices.Grow(a.report.Digests, len(commands))
	for i := range commands {
		c := &commands[i]
		if spent >= SlowStep && a.Stopping() {
			return ErrStopping
		}
		if a.tx.Size()+a.resultBytes >= partBytes {
			if err := a.commitPart(); err != nil {
				return err
			}
			began = a.Now().Add(-spent) // The commit's time is not counted against any command.
		}
		if a.Meter != nil {
			a.Meter.Began(rsm.ServiceOf(c.service), began.Add(spent))
		}
		a.cursor.Position++
		a.cursor.Ahead++
		stamp := rsm.Stamp{Index: index, Position: a.cursor.GetPosition(), Time: a.clock(), Proposer: c.proposer, Client: c.client, Guard: c.guard}
		out, err := dedupe(a.tx.Tx(rsm.Core), a.cursor, &a.keys, c, func() (core.Outcome, error) { return a.applyCommand(c, stamp, change) })
		if err != nil {
			return err
		}
		a.report.Digests = append(a.report.Digests, core.CommandDigest{Digest: a.cursor.GetDigest(), Index: index, Ordinal: int(a.cursor.GetAhead() - 1)})
		if c.origin == a.Origin {
			out.Serial = c.serial
			if a.resultBytes += len(out.Result); out.Err != nil {
				a.resultBytes += len(out.Err.Error())
			}
			a.report.Outcomes = append(slices.Grow(a.report.Outcomes, len(commands)-i), out)
		}

		took := a.Now().Sub(began) - spent
		if a.Meter != nil {
			a.Meter.Applied(rsm.ServiceOf(c.service), took)
		}
		if spent += took; took >= costliest.took {
			costliest = cost{rsm.ServiceOf(c.service), c.body, stamp, took}
		}
		a.slow.noteHooks(len(a.tx.Hooks()), cost{service: rsm.ServiceOf(c.service), body: c.body, stamp: stamp})
	}
	if len(commands) > 0 && costliest.took >= a.slow.costliest.took {
		a.slow.costliest = costliest
	}
	if spent >= SlowStep {
		a.reportSlow(fmt.Sprintf("entry %d (commands: %d)", index, len(commands)), spent, costliest)
	}
	return nil
}

// applyCommand runs one command. A rejection is part of its outcome; an error stops the node.
func (a *Applier) applyCommand(c *command, stamp rsm.Stamp, change *pb.ConfChangeV2) (core.Outcome, error) {
	id := rsm.ServiceOf(c.service)
	service := a.Services[id]
	if service == nil {
		return core.Outcome{}, fmt.Errorf("this build does not run %v; upgrade this node", id)
	}
	if a.Trace != nil {
		a.Trace(trace.Applying{Service: id, Index: stamp.Index})
	}
	result, err := a.tx.Run(id, stamp, func(tx *rsm.Tx) ([]byte, error) {
		if err := rsm.CheckGuard(tx, a.Services, c.body); err != nil {
			return nil, err
		}
		return service.Apply(tx, c.body)
	})
	if err != nil && !outside.IsOutcome(err) {
		return core.Outcome{}, fmt.Errorf("%v: %w", id, err)
	}
	if target, ok := a.tx.Reconfigured(); ok {
		if err := a.reconfigure(change, target); err != nil {
			return core.Outcome{}, fmt.Errorf("%v: change the configuration to %+v: %w", id, target, err)
		}
	}
	before := a.cursor.GetDigest()
	if a.protocol >= wire.DigestProtocol {
		a.cursor.Digest = a.digest(stamp.Position, result, err)
	}
	if a.Trace != nil {
		a.Trace(trace.Applied{
			Service: id, Command: c.body, Stamp: stamp, Before: before, After: a.cursor.GetDigest(),
			Writes: a.tx.Writes(), Result: result, Rejection: err,
		})
	}
	if id == rsm.Core {
		a.protocol = a.tx.Tx(rsm.Core).Versions().GetProtocol()
	}
	if id == rsm.Machine && a.Outside != nil {
		a.Outside.Journal(a.tx)
	}
	return core.Outcome{Result: result, Err: err}, nil
}

// digest returns the running digest, with the command that has just run.
func (a *Applier) digest(position uint64, result []byte, rejection error) uint64 {
	if a.Outside != nil && a.Outside.MayLoseResult(position) {
		result, rejection = nil, nil
	}
	return a.tx.Digest(a.cursor.GetDigest(), result, rejection)
}

// reconfigure adds the entry's change of configuration to the transaction. It fails unless the
// change results in the configuration that the service expects.
func (a *Applier) reconfigure(change *pb.ConfChangeV2, target rsm.Configuration) error {
	if change == nil || a.report.Change != nil {
		return errors.New("the entry carries no change for this command")
	}
	reached, err := raftconf.TryChange(raftconf.FromConfState(a.applied.Conf), change)
	if err != nil {
		return err
	}
	if !reached.Equal(target) {
		return fmt.Errorf("the entry's change leads to %+v", reached)
	}
	a.applied.Conf = raftconf.ToConfState(reached)
	a.report.Configuration, a.report.Change = &reached, change
	return nil
}
