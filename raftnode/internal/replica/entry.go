package replica

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// errStopping abandons a slow entry, and its transaction, when the replica stops.
var errStopping = errors.New("the replica is stopping")

// commandsOf returns an entry's encoded commands, and the change of configuration that
// it carries, if any. A new leader's first entry is empty, and decodes to no commands.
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
func (a *applier) applyEntry(ctx context.Context, e *pb.Entry) error {
	data, change, err := commandsOf(e)
	if err != nil {
		return err
	}
	if err := a.applyCommands(ctx, e.GetIndex(), data, change); err != nil {
		return err
	}
	a.applied.Index, a.applied.Term, a.cursor.Ahead = e.GetIndex(), e.GetTerm(), 0
	return nil
}

// commitPart commits in the middle of an entry whose commands write so much that
// together they might exceed what the state takes at once.
//
// The state then stands at the entry before, which is of the same term, and the
// cursor says how many commands to pass over. That is safe for whoever goes on from
// it, after a crash or as a snapshot, since a committed entry is the same in every log.
func (a *applier) commitPart(ctx context.Context) error {
	if err := a.commit(ctx); err != nil {
		return err
	}
	if a.began = time.Now(); ctx.Err() != nil {
		return errStopping
	}
	return nil
}

// applyCommands runs the commands of an entry. Change is the change of
// configuration that they may put into effect, if the entry carries one.
func (a *applier) applyCommands(ctx context.Context, index uint64, data []byte, change *pb.ConfChangeV2) error {
	entry := &a.entry
	defer entry.release()
	if err := entry.read(data); err != nil {
		return err
	}
	a.cursor.Time = max(a.cursor.GetTime(), entry.time)

	var (
		began     = time.Now()
		spent     time.Duration
		costliest cost
		commands  = entry.commands[min(a.cursor.GetAhead(), uint64(len(entry.commands))):]
	)
	for i := range commands {
		c := &commands[i]
		if spent >= slowApply && ctx.Err() != nil {
			return errStopping
		}
		if a.tx.Size() >= partBytes {
			if err := a.commitPart(ctx); err != nil {
				return err
			}
			began = time.Now().Add(-spent) // No command is to blame for that time.
		}
		a.cursor.Position++
		a.cursor.Ahead++
		stamp := rsm.Stamp{
			Index: index, Position: a.cursor.GetPosition(), Time: rsm.Time(a.cursor.GetTime()),
			Proposer: c.proposer, Client: c.client, Guard: c.guard,
		}
		run := func() (outcome, error) { return a.applyCommand(c, stamp, change) }
		out, err := once(a.tx.Tx(rsm.Core), a.cursor, c, run)
		if err != nil {
			return err
		}
		a.report.digests = append(a.report.digests, commandDigest{a.cursor.GetDigest(), index, int(a.cursor.GetAhead() - 1)})
		if c.origin == a.r.outbox.origin {
			out.serial = c.serial
			a.outcomes = append(a.outcomes, out)
		}

		took := time.Since(began) - spent
		if spent += took; took >= costliest.took {
			costliest = cost{rsm.ServiceOf(c.service), c.body, stamp, took}
		}
	}
	if len(commands) > 0 && costliest.took >= a.costliest.took {
		a.costliest = costliest
	}
	if spent >= slowApply {
		a.reportSlow(fmt.Sprintf("entry %d (commands: %d)", index, len(commands)), spent, costliest)
	}
	return nil
}

// applyCommand runs one command. A rejection is part of its outcome; an error
// stops the node.
func (a *applier) applyCommand(c *command, stamp rsm.Stamp, change *pb.ConfChangeV2) (outcome, error) {
	id := rsm.ServiceOf(c.service)
	service := a.r.config.Services[id]
	if service == nil {
		return outcome{}, fmt.Errorf("this build does not run %v; upgrade this node", id)
	}
	result, err := a.tx.Run(id, stamp, func(tx *rsm.Tx) ([]byte, error) {
		if err := rsm.CheckGuard(tx, a.r.config.Services, c.body); err != nil {
			return nil, err
		}
		return service.Apply(tx, c.body)
	})
	if err != nil && !rsm.IsRejection(err) {
		return outcome{}, fmt.Errorf("%v: %w", id, err)
	}
	if target, ok := a.tx.Reconfigured(); ok {
		if err := a.reconfigure(change, target); err != nil {
			return outcome{}, fmt.Errorf("%v: change the configuration to %+v: %w", id, target, err)
		}
	}
	if previous := a.cursor.GetDigest(); a.protocol >= wire.DigestProtocol {
		a.cursor.Digest = a.tx.Digest(previous, result, err)
		if trace := a.r.config.Trace; trace != nil {
			trace(Applied{id, c.body, stamp, previous, a.cursor.GetDigest(), a.tx.Writes(), result, err})
		}
	}
	if id == rsm.Core {
		a.protocol = a.tx.Tx(rsm.Core).Versions().GetProtocol()
	}
	return outcome{result: result, err: err}, nil
}

// Applied is what one command did. Its slices and Writes are valid only during the
// call of [Config.Trace].
type Applied struct {
	Service rsm.ServiceID
	Command []byte
	Stamp   rsm.Stamp
	// Before and After are the running digest.
	Before, After uint64
	Writes        iter.Seq[rsm.Write]
	Result        []byte
	Rejection     error
}

// reconfigure puts the entry's change into the transaction, if it leads where
// the service believes that it does.
func (a *applier) reconfigure(change *pb.ConfChangeV2, target rsm.Configuration) error {
	if change == nil || a.report.change != nil {
		return errors.New("the entry carries no change for this command")
	}
	reached, err := tryChange(fromConfState(a.applied.Conf), change)
	if err != nil {
		return err
	}
	if !reached.Equal(target) {
		return fmt.Errorf("the entry's change leads to %+v", reached)
	}
	a.applied.Conf = toConfState(reached)
	a.report.config, a.report.change = &reached, change
	return nil
}
