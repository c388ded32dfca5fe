package raftnodetest_test

import (
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/raftnodetest"
)

// applyFunc is a machine with nothing but Apply.
type applyFunc func(raftnode.Tx, []byte) ([]byte, error)

func (f applyFunc) Apply(tx raftnode.Tx, command []byte) ([]byte, error) { return f(tx, command) }

// wayward makes machines that agree, except in what c does with the key "m".
func wayward(onC func(raftnode.Tx)) func(string) raftnode.Machine {
	return func(host string) raftnode.Machine {
		return applyFunc(func(tx raftnode.Tx, _ []byte) ([]byte, error) {
			tx.Set("a", nil)
			tx.Set("m", []byte("1"))
			if host == "c" {
				onC(tx)
			}
			return nil, nil
		})
	}
}

func propose(t *testing.T, node *raftnode.Node) {
	t.Helper()
	if _, err := node.Propose(t.Context(), nil); err != nil {
		t.Fatal(err)
	}
}

func TestTheFirstKeyThatDiffersIsNamed(t *testing.T) {
	for want, onC := range map[string]func(raftnode.Tx){
		`machine key "m": a has "1" (1 bytes), and c has "2"`:         func(tx raftnode.Tx) { tx.Set("z", nil); tx.Set("m", []byte("2")) },
		`machine key "m": a has "1" (1 bytes), and c has no such key`: func(tx raftnode.Tx) { tx.Delete("m") },
		`machine key "a": a has "" (0 bytes), and c has no such key`:  func(tx raftnode.Tx) { tx.Delete("a") },
		`machine key "b": a has no such key, and c has ""`:            func(tx raftnode.Tx) { tx.Set("b", nil) },
		`machine key "z": a has no such key, and c has ""`:            func(tx raftnode.Tx) { tx.Set("z", nil) },
	} {
		raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
			c.UseMachine(wayward(onC))
			c.Found("a", "c")
			propose(t, c.Node("a"))
			if err := c.CompareStates(); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %s", err, want)
			}
			c.Kill("c")
		})
	}
}

func TestAMachineThatReadsTheClockIsCaughtOnFakeTime(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		c.UseMachine(func(string) raftnode.Machine {
			return applyFunc(func(tx raftnode.Tx, _ []byte) ([]byte, error) {
				tx.Set("at", []byte(time.Now().Format(time.RFC3339Nano)))
				return nil, nil
			})
		})
		c.Found("a", "b")
		propose(t, c.Node("a"))
		if err := c.CompareStates(); err == nil || !strings.Contains(err.Error(), `key "at"`) {
			t.Errorf("got %v", err)
		}
		c.Kill("b")
	})
}

// wantFailure requires a test to fail with the given words. It runs in a process of
// its own.
func wantFailure(t *testing.T, test func(*testing.T, *raftnodetest.Cluster), words ...string) {
	t.Helper()
	const variable = "RAFTNODETEST_WAYWARD"
	if os.Getenv(variable) != "" {
		raftnodetest.Run(t, test)
		return
	}
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), variable+"=1")
	output, err := child.CombinedOutput()
	for _, want := range words {
		if err == nil || !strings.Contains(string(output), want) {
			t.Fatalf("the test ended with %v, and should have said %s:\n%s", err, want, output)
		}
	}
}

func TestANondeterministicMachineFailsItsTest(t *testing.T) {
	wantFailure(t, func(t *testing.T, c *raftnodetest.Cluster) {
		c.UseMachine(wayward(func(tx raftnode.Tx) { tx.Delete("m") }))
		c.Found("a", "b", "c")
		c.Isolate("c") // It has not even applied the command when the test ends.
		propose(t, c.Node("a"))
	}, "the replicas have diverged", `machine key "m"`)
}

// fromMemory counts its commands in a field, where it should use the transaction.
type fromMemory struct{ n int }

func (m *fromMemory) Apply(raftnode.Tx, []byte) ([]byte, error) {
	m.n++
	return []byte(strconv.Itoa(m.n)), nil
}

func count(t *testing.T, c *raftnodetest.Cluster, hosts ...string) {
	t.Helper()
	c.UseMachine(func(string) raftnode.Machine { return &fromMemory{} })
	c.Found(hosts...)
	for range 3 {
		if _, err := c.Node("a").Propose(t.Context(), []byte("next")); err != nil {
			t.Fatal(err)
		}
	}
}

func TestAMachineThatAnswersFromMemoryFailsThoughNoNodeRestarts(t *testing.T) {
	wantFailure(t, func(t *testing.T, c *raftnodetest.Cluster) { count(t, c, "a", "b", "c") },
		"depends on its memory", `the command "next", the machine that ran on a returned "4" (1 bytes), and a new one returned "1"`)
}

func TestAMachineThatAnswersFromMemoryIsNamedAtTheCommandThatShowsIt(t *testing.T) {
	wantFailure(t, func(t *testing.T, c *raftnodetest.Cluster) {
		count(t, c, "a", "b", "c")
		c.Ready("c")
		c.Stop("c")
		if _, err := c.Node("a").Propose(t.Context(), []byte("one more")); err != nil {
			t.Fatal(err)
		}
		c.Start("c")
	}, `the machine's command "one more", at position`, `returned "4" (1 bytes), and c returned "1" (1 bytes)`)
}

func TestAMachineThatStopsItsNodeFailsItsTest(t *testing.T) {
	wantFailure(t, func(t *testing.T, c *raftnodetest.Cluster) {
		c.UseMachine(wayward(func(raftnode.Tx) {}))
		c.UseMachine(wayward(func(tx raftnode.Tx) { tx.AfterCommit(func() { panic("in a hook") }) }), "c")
		c.UseMachine(func(string) raftnode.Machine {
			return applyFunc(func(raftnode.Tx, []byte) ([]byte, error) { return nil, os.ErrInvalid })
		}, "d")
		c.Found("a", "b", "c", "d", "e")
		propose(t, c.Node("a"))
		<-c.Node("c").Done()
		<-c.Node("d").Done()
		c.UseMachine(wayward(func(raftnode.Tx) {}))
		c.Restart("c") // That does not hide it.
	}, "c was stopped by its machine", "in a hook", "d was stopped by its machine")
}

func TestReplicasAtDifferentPartsOfOneEntryAreNotCompared(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		// Both stop within one entry, and only b after it has committed a part.
		resume, stopAt := make(chan struct{}), map[string]int{"a": 5, "b": 25}
		c.UseMachine(func(host string) raftnode.Machine {
			applies := 0
			return applyFunc(func(tx raftnode.Tx, _ []byte) ([]byte, error) {
				if applies++; applies == stopAt[host] {
					<-resume
				}
				tx.Set(strconv.FormatUint(tx.Position()%3, 10), make([]byte, 1<<20))
				return nil, nil
			})
		})
		c.Found("a", "b")
		// With two entries in flight, all the other commands are batched into the third.
		c.SlowDisk("a", 50*time.Millisecond)
		var proposers sync.WaitGroup
		for range 25 {
			proposers.Go(func() { _, _ = c.Node("a").Propose(t.Context(), nil) })
			time.Sleep(time.Millisecond)
		}
		time.Sleep(time.Second)
		if err := c.CompareStates(); err != nil {
			t.Error(err)
		}
		close(resume)
		proposers.Wait()
	})
}

func TestSeparateClustersAreNotCompared(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		c.Found("a")
		c.Found("b")
		if a, b := c.Node("a").Status(), c.Node("b").Status(); a.Applied != b.Applied {
			t.Fatalf("the clusters are at entries %d and %d, so this would show nothing", a.Applied, b.Applied)
		}
		if err := c.CompareStates(); err != nil {
			t.Fatal(err)
		}
	})
}
