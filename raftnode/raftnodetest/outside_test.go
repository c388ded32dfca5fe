package raftnodetest

import (
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/quorate/quorate/raftnode"
)

// forgetful counts its commands from a number of its own, and leaves the count out of its snapshots.
type forgetful struct{ count int }

func (f *forgetful) Apply(raftnode.Command) ([]byte, error) {
	f.count++
	return fmt.Append(nil, f.count), nil
}

func (f *forgetful) Snapshot() (raftnode.Snapshot, error) { return f, nil }
func (*forgetful) Persist(io.Writer) error                { return nil }
func (*forgetful) Release()                               {}
func (*forgetful) Restore(io.Reader) error                { return nil }
func (*forgetful) Sync() (uint64, error)                  { return 0, nil }

func TestASnapshotThatLeavesStateOutIsFound(t *testing.T) {
	Run(t, func(t *testing.T, c *Cluster) {
		c.UseMachine(func(string) raftnode.Machine { return raftnode.InMemory(&forgetful{}) })
		c.Found("a")
		sure(c.Node("a").Propose(t.Context(), nil))
		c.Stop("a")
		if err := c.checkMemory([]string{"a"}); !strings.Contains(fmt.Sprint(err), `restored from its snapshot returned "1"`) {
			t.Errorf("the check gives %v", err)
		}
	})
}

func TestDatabasesWhoseResultsDifferAreFound(t *testing.T) {
	Run(t, func(t *testing.T, c *Cluster) {
		c.UseMachine(func(host string) raftnode.Machine { return raftnode.InDatabase(&forgetful{count: len(host)}) })
		c.Found("a", "bb")
		sure(c.Node("a").Propose(t.Context(), nil))
		if err := c.CompareStates(); !strings.Contains(fmt.Sprint(err), "had different effects") {
			t.Errorf("the comparison gives %v", err)
		}
	})
}
