package membersvc

import (
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// maxPruned is how many observers one command prunes. It bounds the time that the applier spends on it.
const maxPruned = 128

// pruner is the leader's task that deletes the observers that have been down for their PruneAfter.
// While none is down it asks for nothing, so that an idle cluster writes nothing.
type pruner struct {
	rsm.Leadership
	service *Service
	// busy is set while a request is under way. After one fails, the next waits for retryAt.
	busy    bool
	retryAt rsm.Time
}

func (p *pruner) Step(now rsm.Moment, event rsm.TaskEvent) (rsm.TaskEffects, error) {
	if done, ok := event.(rsm.RequestDone); ok {
		if p.busy = false; done.Err != nil {
			p.service.log.Debug("the pruning of observers will be tried again", "error", done.Err)
			p.retryAt = now.Clock.Add(p.ElectionTimeout)
		}
	}
	down := p.service.observers.down
	if p.busy || len(down) == 0 {
		return rsm.TaskEffects{}, nil
	}
	if due := max(down[0].pruneAt(), p.retryAt); due > now.Clock {
		return rsm.TaskEffects{ClockDue: due}, nil
	}
	pruning := &wire.ObserverPruning{}
	for _, o := range down[:min(len(down), maxPruned)] {
		if o.pruneAt() <= now.Clock {
			pruning.NameKeys, pruning.Positions = append(pruning.NameKeys, o.key()), append(pruning.Positions, o.GetPosition())
		}
	}
	p.busy = true
	command, err := proto.Marshal(&wire.MembershipCommand{Kind: &wire.MembershipCommand_Pruning{Pruning: pruning}})
	return rsm.TaskEffects{Request: &rsm.TaskRequest{Command: command}}, err
}
