package replica

import (
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/quorate/quorate/internal/bubble"
)

func TestEntryOfManyQuickCommandsAndSlowCommitAreReported(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		m := newGroup(t, three).members[1]
		wantReport := func(step string) {
			t.Helper()
			time.Sleep(time.Second)
			if last := m.Status().LastSlowApply; !strings.Contains(last, step) || !strings.Contains(last, "proposed by node1") {
				t.Fatalf("the last report is %q, want one of %q", last, step)
			}
		}
		var senders sync.WaitGroup
		for range 200 {
			senders.Go(func() {
				if _, err := m.send("dawdle", ""); err != nil {
					t.Error(err)
				}
			})
		}
		senders.Wait()
		wantReport("(commands: ")

		_, err := m.send("slow hook", "")
		must(t, err)
		wantReport("the commit of")
		if log := m.counter.log.String(); m.Status().SlowApplies < 2 || strings.Count(log, "slow apply") != 1 {
			t.Fatalf("the status is %+v, and the log:\n%s", m.Status(), log)
		}
	})
}
