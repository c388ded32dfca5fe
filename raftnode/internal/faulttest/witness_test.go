package faulttest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/raftnode/internal/core"
	"github.com/quorate/quorate/raftnode/internal/env"
	"github.com/quorate/quorate/raftnode/internal/trace"
)

// witness receives every node's trace events. It tells the schedule the current leader and
// configuration, and checks that each seat stays with its disk. It also keeps the nodes' logger
// output, to print after a failure.
type witness struct {
	t     *testing.T
	began time.Time
	// joint is notified when a replica enters a joint configuration.
	joint rsm.Signal

	mu      sync.Mutex // Guards what follows.
	lines   []line
	reached map[path]bool
	seats   map[rsm.Seat]*seat
	// elected leads term, the highest that has had a leader.
	elected rsm.Seat
	term    uint64
	// config is the configuration as of configIndex, the highest at which any node has reported one.
	config      rsm.Configuration
	configIndex uint64
	wipes       map[string]int // By host.
}

// disk is a host's disk from one wipe to the next.
type disk struct {
	host  string
	wipes int
}

type seat struct {
	disk   disk
	config rsm.Configuration
}

type line struct {
	who    string
	record slog.Record
}

func newWitness(t *testing.T) *witness {
	return &witness{t: t, began: time.Now(), reached: map[path]bool{}, seats: map[rsm.Seat]*seat{}, wipes: map[string]int{}}
}

// violation fails the schedule.
func (w *witness) violation(format string, args ...any) {
	w.t.Helper()
	w.t.Errorf("at %v: %s", time.Since(w.began), fmt.Sprintf(format, args...))
}

// note adds a line of the test's own to the log.
func (w *witness) note(format string, args ...any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lines = append(w.lines, line{"==", slog.NewRecord(time.Now(), slog.LevelInfo, fmt.Sprintf(format, args...), 0)})
}

func (w *witness) reach(p path) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.reached[p] = true
}

func (w *witness) paths() map[path]bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return maps.Clone(w.reached)
}

func (w *witness) printLog(out io.Writer) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, l := range w.lines {
		if l.record.Level > slog.LevelDebug || *showDebug {
			fmt.Fprintf(out, "%9.4f %-2s %s", l.record.Time.Sub(w.began).Seconds(), l.who, l.record.Message)
			for attr := range l.record.Attrs {
				fmt.Fprint(out, " ", attr)
			}
			fmt.Fprintln(out)
		}
	}
}

// reader receives the trace events of one run of a node.
type reader struct {
	w    *witness
	disk disk
}

// env returns the environment for a process that is about to start on a host.
func (w *witness) env(host string) *env.Env {
	w.mu.Lock()
	defer w.mu.Unlock()
	return &env.Env{Trace: (&reader{w, disk{host, w.wipes[host]}}).trace}
}

func (r *reader) trace(event trace.Event) {
	w := r.w
	w.mu.Lock()
	defer w.mu.Unlock()
	switch e := event.(type) {
	case trace.Elected:
		if e.Term > w.term {
			w.elected, w.term = e.Seat, e.Term
		}
	case trace.Configured:
		w.configured(r, e.Seat, e.Index, e.Configuration, e.BySnapshot)
	case trace.Overwritten:
		w.reached[logOverwritten] = true
	case trace.ReplicaEnded:
		if errors.Is(e.Cause, core.ErrRolledBack) {
			w.violation("%s gave up its seat, though its disk kept all that was synced: %v", r.disk.host, e.Cause)
		}
	}
}

func (w *witness) logger(host string) *slog.Logger { return slog.New(handler{w: w, host: host}) }

type handler struct {
	w     *witness
	host  string
	attrs []slog.Attr
}

func (handler) Enabled(context.Context, slog.Level) bool { return true }
func (h handler) WithGroup(string) slog.Handler          { return h }

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	h.attrs = slices.DeleteFunc(slices.Concat(h.attrs, attrs), func(a slog.Attr) bool { return a.Key == "node" })
	return h
}

func (h handler) Handle(_ context.Context, record slog.Record) error {
	if record.Message == "pebble" {
		return nil
	}
	record = record.Clone()
	record.AddAttrs(h.attrs...)
	w := h.w
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lines = append(w.lines, line{h.host, record})
	return nil
}

func (w *witness) configured(r *reader, id rsm.Seat, index uint64, config rsm.Configuration, bySnapshot bool) {
	s := w.seats[id]
	switch {
	case s == nil:
		// Only a node that was removed, and has set its data aside, takes a second seat on one disk.
		for _, other := range w.seats {
			if other.disk == r.disk {
				w.reached[returnedAfresh] = true
			}
		}
	case s.disk != r.disk:
		w.violation("seat %d was taken by disk %v, and now by %v", id, s.disk, r.disk)
	case bySnapshot && len(s.config.Voters) > 0:
		w.reached[snapshotToLaggard] = true
	case bySnapshot && r.disk.wipes > 0:
		w.reached[snapshotToSuccessor] = true
	}
	w.seats[id] = &seat{r.disk, config}
	if index >= w.configIndex {
		w.config, w.configIndex = config, index
	}
	if config.Joint() {
		w.joint.Notify()
	}
}

// leader returns the host that was elected last.
func (w *witness) leader() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.seats[w.elected].disk.host
}

// wentDown records whether a host went down at one of the rare moments that the schedules aim for.
func (w *witness) wentDown(host string, lostPower bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	voters := slices.Concat(w.config.Voters, w.config.Outgoing)
	switch {
	case !slices.ContainsFunc(voters, func(id rsm.Seat) bool { return w.seats[id] != nil && w.seats[id].disk.host == host }):
	case w.config.Joint():
		w.reached[crashWhileJoint] = true
	case len(voters) == 1 && lostPower:
		w.reached[loneVoterCrashed] = true
	}
}

// wipe records that a host's disk is lost, unless that would leave no quorum.
func (w *witness) wipe(host string) (borne bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.wipes[host]++
	if borne = w.survives(w.config); !borne {
		w.wipes[host]--
	}
	return borne
}

func (w *witness) lost(id rsm.Seat) bool {
	s := w.seats[id]
	return s != nil && s.disk.wipes != w.wipes[s.disk.host]
}

// survives reports whether the disks that are left make a quorum.
func (w *witness) survives(config rsm.Configuration) bool {
	majority := func(voters []rsm.Seat) bool {
		return len(voters) == 0 || 2*len(slices.DeleteFunc(slices.Clone(voters), w.lost)) > len(voters)
	}
	return majority(config.Voters) && majority(config.Outgoing)
}

// stranded reports whether lost disks have left no quorum in the latest configuration, or in one
// that its voters still use.
func (w *witness) stranded() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return !w.survives(w.config) || slices.ContainsFunc(slices.Concat(w.config.Voters, w.config.Outgoing), func(id rsm.Seat) bool {
		return w.seats[id] != nil && !w.lost(id) && !w.survives(w.seats[id].config)
	})
}
