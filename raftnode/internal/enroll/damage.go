package enroll

import (
	"context"
	"fmt"
	"slices"

	"github.com/quorate/quorate/internal/wire"
)

// A damaged directory may have forgotten a vote, or an entry that it acknowledged, so its
// seat never runs Raft again. Its data may also be the last copy of something, so it is
// set aside only once the other voters have shown that they are a quorum without it.

// CheckCompany returns the directory's damage if the node is the only member of its
// cluster, as far as the directory, the seeds and its callers show. Known is the servers
// in the directory's roster, which may be out of date, or unreadable and so empty.
func (e *Enroller) CheckCompany(ctx context.Context, known []*wire.Server) error {
	e.Remember(known)
	founding, _ := e.Founding()
	founders := len(founding.GetFounders())
	if len(known) > 1 || len(known) == 0 && (founders > 1 || founders == 0 && len(e.Seeds) > 0) {
		return nil
	}
	for {
		last := e.listenLeft() == 0
		for range e.Answering(ctx) {
			return nil
		}
		if last {
			return e.Store.Damage()
		}
		if !pause(ctx, e.listenLeft(), e.news) {
			return context.Cause(ctx)
		}
	}
}

// ReplaceDamaged waits until the cluster has a leader, and then sets the damaged data
// aside, so that the node can join as a blank disk.
func (e *Enroller) ReplaceDamaged(ctx context.Context) error {
	damage := e.Store.Damage()
	e.Logger.Error("the data directory is damaged, so this node does not vote", "reason", damage.Error())
	waiting := fmt.Sprintf("the other voters to have a leader without this node, which will then set its data aside and join afresh; "+
		"until then it keeps all its data, and has no vote; start any voter that is down; %s; the fault is in %v", recoverAdvice, damage)
	for ctx.Err() == nil {
		e.wait(waiting, false)
		findings := slices.Collect(e.survey(ctx))
		for _, f := range findings {
			if f.standing.GetSeat() == 0 || !e.Cluster().Same(f.standing.GetCluster()) {
				continue
			}
			e.Remember(f.standing.GetServers())
			// The read is linearizable, so a leader that has lost its quorum will not do.
			if _, err := e.rosterAt(ctx, f.address); err == nil {
				return e.SetAside(damage.Error())
			}
		}
		if followed, err := e.followUnseated(ctx, findings); followed || err != nil {
			return err
		}
		pause(ctx, e.retryPause(), e.news)
	}
	return context.Cause(ctx)
}
