package faulttest

import (
	"context"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/raftnode"
)

// ledger checks a user's machine, which numbers its commands and keeps a running checksum of them.
// Replicas that diverge are caught at their next command.
type ledger struct {
	w    *world
	next atomic.Int64 // Makes each command unique.
	// stalls has the commands that have not yet delayed their host.
	stalls sync.Map

	mu      sync.Mutex // Guards what follows.
	entries map[uint64]entry
	numbers map[string]uint64 // By command.
	// known is the highest number that any caller has been told.
	known uint64
	// notApplied has the commands whose callers were told so.
	notApplied []string
}

type entry struct {
	command  string
	checksum uint32
}

func newLedger(w *world) *ledger {
	return &ledger{w: w, entries: map[uint64]entry{}, numbers: map[string]uint64{}}
}

// machine is one node's instance of the ledger's machine.
type machine struct {
	*ledger
	host string
	// cached mirrors the number in the state. Hooks and Load update it.
	cached  atomic.Uint64
	leading atomic.Bool
}

func (l *ledger) newMachine(host string) raftnode.Machine { return &machine{ledger: l, host: host} }

func numberIn(value []byte) uint64 {
	number, _ := strconv.ParseUint(string(value), 10, 64)
	return number
}

func head(v raftnode.View) uint64 {
	value, _ := v.Get("head")
	return numberIn(value)
}

func (m *machine) append(tx raftnode.Tx, command string) []byte {
	number := head(tx) + 1
	last, _ := tx.Get("checksum")
	e := entry{command, crc32.ChecksumIEEE(fmt.Append(last, command, tx.Position(), tx.Time(), tx.Caller()))}
	tx.Set("head", fmt.Append(nil, number))
	tx.Set("checksum", fmt.Append(nil, e.checksum))
	tx.AfterCommit(func() {
		if last := m.cached.Swap(number); last+1 != number {
			m.w.violation("the hook of command %d ran on %s after that of %d", number, m.host, last)
		}
		m.record(m.host, number, e)
	})
	return fmt.Append(nil, number)
}

func (m *machine) Apply(tx raftnode.Tx, command []byte) ([]byte, error) {
	result := m.append(tx, string(command))
	switch verb, rest, _ := strings.Cut(string(command), " "); verb {
	case "refuse":
		return nil, raftnode.Reject("refused", "as asked")
	case "stall":
		var (
			host string
			d    time.Duration
		)
		// Only once, or every restart would replay the stall.
		if _, err := fmt.Sscan(rest, &host, &d); err == nil && host == m.host && m.stalls.CompareAndDelete(string(command), true) {
			time.Sleep(d)
		}
	case "attach":
		id, _ := lease.ParseID(rest)
		if err := tx.Attach(id, "ref"); err != nil {
			return nil, raftnode.Reject("no-lease", "%v", err)
		}
	}
	return result, nil
}

func (m *machine) LeaseEnded(tx raftnode.Tx, id lease.ID, _ string) error {
	m.append(tx, fmt.Sprint("end of ", id))
	tx.AfterCommit(func() { m.w.leases.ended(id, 0) })
	return nil
}

func (m *machine) Load(v raftnode.View) error {
	m.cached.Store(head(v))
	return nil
}

func (m *machine) Query(v raftnode.View, _ []byte) ([]byte, error) {
	return fmt.Append(nil, head(v)), nil
}

func (m *machine) Lead(ctx context.Context, term raftnode.Term) error {
	if m.leading.Swap(true) {
		m.w.violation("two calls of Lead overlap on %s", m.host)
	}
	defer m.leading.Store(false)
	_ = m.propose(fmt.Sprint("lead ", m.next.Add(1)), func(command []byte) ([]byte, error) { return term.Propose(ctx, command) })
	<-ctx.Done()
	return nil
}

func (l *ledger) record(host string, number uint64, e entry) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if other, ok := l.entries[number]; ok && other != e {
		l.w.violation("command %d is %+v on %s, and was %+v", number, e, host, other)
	}
	if other, ok := l.numbers[e.command]; ok && other != number {
		l.w.violation("%q was applied twice, as command %d and as %d", e.command, other, number)
	}
	l.entries[number], l.numbers[e.command] = e, number
}

// use makes one random call.
func (l *ledger) use(ctx context.Context, random *rand.Rand) {
	name, p := l.w.anyProcess(random)
	if verb := pick(random, "read", "read", "add", "add", "add", "refuse"); verb != "read" {
		_ = l.proposeThrough(ctx, p, fmt.Sprint(verb, " ", l.next.Add(1)))
		return
	}
	l.read(ctx, name, p)
}

// stall proposes a command that one host is slow to apply.
func (l *ledger) stall(ctx context.Context, random *rand.Rand, host string, d time.Duration) {
	_, p := l.w.anyProcess(random)
	command := fmt.Sprintf("stall %s %d %d", host, d, l.next.Add(1))
	l.stalls.Store(command, true)
	_ = l.proposeThrough(ctx, p, command)
}

func (l *ledger) read(ctx context.Context, name string, p process) {
	floor := l.learn(0)
	if answer, err := p.Query(ctx, nil); err == nil {
		if l.learn(numberIn(answer)); numberIn(answer) < floor {
			l.w.violation("%s read %s commands, after %d were known", name, answer, floor)
		}
	}
}

func (l *ledger) proposeThrough(ctx context.Context, p process, command string) error {
	return l.propose(command, func(command []byte) ([]byte, error) { return p.Propose(ctx, command) })
}

func (l *ledger) propose(command string, send func([]byte) ([]byte, error)) error {
	floor := l.learn(0)
	result, err := send([]byte(command))
	number, applied := numberIn(result), l.w.mayHaveApplied(err)
	l.learn(number)
	l.mu.Lock()
	defer l.mu.Unlock()
	if !applied {
		l.notApplied = append(l.notApplied, command)
	} else if err == nil && (number <= floor || l.numbers[command] != number) {
		l.w.violation("%q was acknowledged as command %d, after %d were known; it was applied as %d", command, number, floor, l.numbers[command])
	}
	return err
}

// learn notes a number that a caller was told, and returns the highest.
func (l *ledger) learn(number uint64) uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.known = max(l.known, number)
	return l.known
}

func (l *ledger) check() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, command := range l.notApplied {
		if number, ok := l.numbers[command]; ok {
			l.w.violation("%q was said not to be applied, and is command %d", command, number)
		}
	}
}
