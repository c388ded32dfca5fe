package main

import (
	"context"

	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/lease/lock"
)

const electionName = "shard-controller"

// control is the controller's role. It remembers nothing, so a successor just carries on.
func control(ctx context.Context, keys *kv.Manager, session *lease.Session) error {
	leadership, err := lock.NewElection(keys, electionName).Campaign(ctx, session, nil)
	if err != nil {
		return err
	}
	leading, stop := context.WithCancel(ctx)
	defer stop()
	defer context.AfterFunc(leadership.Context(), stop)() //nolint:contextcheck // Either context ends the work.

	mirror, err := keys.Mirror(leading, layoutPrefix)
	if err != nil {
		return err
	}
	defer mirror.Close()
	for {
		changed := mirror.Changed()
		if err := assign(leading, keys, mirror.Page(), leadership.Fence()); err != nil {
			return err
		}
		if err := await(leading, mirror, changed); err != nil {
			return err
		}
	}
}

// assign makes all the moves that a layout needs, or none.
//
// The fence refuses a controller that has been deposed, even one that was paused just before this
// call. The conditions refuse a layout that is out of date. That is no error: the change that
// outdated it is on its way to the mirror, and the controller will then try again.
func assign(ctx context.Context, keys *kv.Manager, layout kv.Page, fence kv.Fence) error {
	txn := kv.Txn{If: []kv.Condition{kv.Prefix(assignmentsPrefix).Revision(kv.Less, layout.Revision+1)}}
	for shard, name := range rebalance(readLayout(layout)) {
		txn.If = append(txn.If, kv.Key(workersPrefix+name).Exists())
		txn.Then = append(txn.Then, kv.Put{Key: assignmentsPrefix + shard, Value: []byte(name)})
	}
	if len(txn.Then) == 0 {
		return nil
	}
	_, err := keys.Txn(ctx, txn, kv.WithFence(fence))
	return err
}
