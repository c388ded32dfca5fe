package fsm

import (
	"fmt"
	"log/slog"
)

// A damaged directory may have lost a vote, or an entry that it acknowledged, so Raft never runs
// on its seat again. It may also hold the last copy of some data. So it is set aside only after
// the other voters have shown that they form a quorum without it.

// CheckNotAlone is the job that checks whether a node with a damaged directory has another member
// to copy the data from. It fails, with the error that describes the damage, if neither the
// directory, the seeds nor an incoming connection shows one. The directory's roster may be out of
// date, or empty because it could not be read.
type CheckNotAlone struct{}

func (CheckNotAlone) start(t *task) {
	known := t.local.Roster.Servers()
	t.addServers(known)
	record, _ := Founding(t.local.Identity)
	founders, canSearch := len(record.GetFounders()), len(t.config.Seeds) > 0 || t.config.Supervised
	if len(known) > 1 || len(known) == 0 && (founders > 1 || founders == 0 && canSearch) {
		t.succeed()
		return
	}
	t.listenForMember()
}

func (t *task) listenForMember() {
	last := t.listenLeft() == 0
	t.surveyMembers(func(finding, func()) { t.succeed() }, func([]finding) {
		if last {
			t.fail(t.local.Damage)
			return
		}
		t.pause(t.listenLeft(), t.listenForMember)
	})
}

// ReplaceDamaged is the job that waits until the cluster has a leader, and then sets the damaged
// data aside so that the node can join as a blank disk.
type ReplaceDamaged struct{}

func (ReplaceDamaged) start(t *task) {
	t.log(slog.LevelError, "the data directory is damaged, so this node does not vote", "reason", t.local.Damage.Error())
	t.reportWaiting(fmt.Sprintf("the other voters to have a leader without this node, which will then set its data aside and join again; "+
		"until then it keeps all its data, and has no vote; start any voter that is down; %s; the fault is in %v", recoverAdvice, t.local.Damage), false)
	t.setAsideIfLeader()
}

func (t *task) setAsideIfLeader() {
	t.surveyMembers(func(f finding, next func()) {
		t.addServers(f.standing.GetServers())
		// The read is linearizable, so it fails on a leader that has lost its quorum.
		t.try(ReadRoster{Address: f.address}, t.rosterTimeout(), next, func(Result) { t.setAside(t.local.Damage.Error(), t.succeed) })
	}, func(findings []finding) {
		t.followIfNewer(findings, t.succeed, func() { t.pause(t.retryPause(), t.setAsideIfLeader) })
	})
}
