package raftnode_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/raftnode"
)

// tally is the machine of these tests. A command is steps, with "; " between
// them, and its result is that of the last.
type tally struct {
	name    string
	version int
	lead    func(context.Context, raftnode.Term) error

	mu     sync.Mutex
	hooks  []string // The steps "hook X" whose hooks have run.
	loads  int
	memory int // The value of the key "n", as Load and hooks know it.
}

var (
	errRefused = &raftnode.Rejection{Code: "refused"}
	errBroken  = errors.New("the machine is broken")
)

func (m *tally) Version() (string, int) { return m.name, m.version }

func (m *tally) Check(version int, command []byte) error {
	switch text := string(command); {
	case strings.HasPrefix(text, "double") && version < 2:
		return raftnode.Reject("too-new", "double needs version 2")
	case text == "garbage":
		return fmt.Errorf("no such step: %w", context.Canceled)
	case text == "panic in Check":
		panic("cannot check")
	}
	return nil
}

func (m *tally) Apply(tx raftnode.Tx, command []byte) (result []byte, err error) {
	for step := range strings.SplitSeq(string(command), "; ") {
		verb, argument, _ := strings.Cut(step, " ")
		text, err := m.step(tx, verb, argument)
		if err != nil {
			return nil, err
		}
		result = []byte(text)
	}
	return result, nil
}

func (m *tally) step(tx raftnode.Tx, verb, argument string) (string, error) {
	number, _ := strconv.Atoi(argument)
	switch {
	case verb == "add":
		return m.store(tx, argument, tallied(tx, argument)+1), nil
	case verb == "double" && m.version >= 2:
		return m.store(tx, argument, 2*tallied(tx, argument)), nil
	case verb == "fill":
		tx.Set("filled", make([]byte, number))
	case verb == "attach":
		return "", tx.Attach(lease.ID(number), "ref")
	case verb == "detach":
		tx.Detach(lease.ID(number), "ref")
	case verb == "hook":
		tx.AfterCommit(func() { m.change(func() { m.hooks = append(m.hooks, argument) }) })
	case verb == "position":
		return fmt.Sprint(tx.Position()), nil
	case verb == "about":
		name, _, _ := strings.Cut(tx.Caller(), " at ")
		return fmt.Sprintf("version %d for %s", tx.Version(), name), nil
	case verb == "sleep":
		time.Sleep(time.Duration(number) * ms)
	case verb == "pad":
	case verb == "refuse":
		return "", fmt.Errorf("step: %w", raftnode.Reject(errRefused.Code, "refused, as %s asked", tx.Caller()))
	case verb == "panic":
		panic("as asked")
	case verb == "keep":
		tx.AfterCommit(func() { tx.Set("late", nil) })
	default:
		return "", errBroken
	}
	return "", nil
}

func (m *tally) change(edit func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	edit()
}

func (m *tally) store(tx raftnode.Tx, key string, n int) string {
	tx.Set(key, []byte(strconv.Itoa(n)))
	if key == "n" {
		tx.AfterCommit(func() { m.change(func() { m.memory = n }) })
	}
	return strconv.Itoa(n)
}

func tallied(v raftnode.View, key string) int {
	value, _ := v.Get(key)
	n, _ := strconv.Atoi(string(value))
	return n
}

func (m *tally) LeaseEnded(tx raftnode.Tx, id lease.ID, ref string) error {
	m.store(tx, fmt.Sprintf("ended/%d/%s", uint64(id), ref), 1)
	return nil
}

func (m *tally) Load(v raftnode.View) error {
	m.change(func() { m.memory, m.loads = tallied(v, "n"), m.loads+1 })
	return nil
}

func (m *tally) Query(v raftnode.View, query []byte) ([]byte, error) {
	switch string(query) {
	case "refuse":
		return nil, errRefused
	case "fail":
		return nil, fmt.Errorf("its own file: %w", raftnode.ErrClosed)
	case "panic":
		panic("cannot answer")
	case "much":
		return make([]byte, 4<<20+1), nil
	}
	return []byte(strconv.Itoa(tallied(v, string(query)))), nil
}

func (m *tally) Describe(command []byte) string { return fmt.Sprintf("%.10s", command) }

func (m *tally) Lead(ctx context.Context, term raftnode.Term) error {
	if m.lead == nil {
		return nil
	}
	return m.lead(ctx, term)
}

// tallyAt is a factory of machines with the given name and version.
func tallyAt(name string, version int) func(string) raftnode.Machine {
	return func(string) raftnode.Machine { return &tally{name: name, version: version} }
}

// foundTallies founds a cluster, and keeps the latest machine of each host.
func (c cluster) foundTallies(lead func(context.Context, raftnode.Term) error, hosts ...string) map[string]*tally {
	c.t.Helper()
	machines := map[string]*tally{}
	c.UseMachine(func(host string) raftnode.Machine {
		machines[host] = &tally{name: "tally", version: 1, lead: lead}
		return machines[host]
	})
	c.Found(hosts...)
	return machines
}

// proposer is a node or a client.
type proposer interface {
	Propose(context.Context, []byte, ...raftnode.ProposeOption) ([]byte, error)
	Query(context.Context, []byte, ...raftnode.ReadOption) ([]byte, error)
}

func (c cluster) propose(p proposer, command string, options ...raftnode.ProposeOption) string {
	c.t.Helper()
	result, err := p.Propose(c.ctx, []byte(command), options...)
	check(c.t, err)
	return string(result)
}

func (c cluster) wantResult(p proposer, command, want string, options ...raftnode.ProposeOption) {
	c.t.Helper()
	if got := c.propose(p, command, options...); got != want {
		c.t.Fatalf("%q gave %q, want %q", command, got, want)
	}
}

func (c cluster) wantTally(p proposer, key string, want int, options ...raftnode.ReadOption) {
	c.t.Helper()
	if got, err := p.Query(c.ctx, []byte(key), options...); err != nil || string(got) != strconv.Itoa(want) {
		c.t.Fatalf("%s is %q, %v; want %d", key, got, err, want)
	}
}
