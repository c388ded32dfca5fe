package sim

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/quorate/quorate/internal/rsm"
)

// witness reads every node's log as it is written. It checks what no single node
// can, tells the schedule where things stand, and keeps the log for a failure.
type witness struct {
	t     *testing.T
	began time.Time
	// joint is notified when a replica enters a joint configuration.
	joint rsm.Signal

	mu      sync.Mutex // Guards what follows.
	lines   []line
	reached map[path]bool
	leaders map[uint64]rsm.Seat // By term.
	term    uint64              // The highest of them.
	seats   map[rsm.Seat]*seat
	// configurations has those that were seen at each index, and latest is the
	// highest.
	configurations map[uint64]rsm.Configuration
	latest         uint64
	wipes          map[string]int // By host.
}

// disk is a host's disk from one wipe to the next.
type disk struct {
	host  string
	wipes int
}

type seat struct {
	disk   disk
	reader *reader // Of the process that last ran it.
	config rsm.Configuration
}

type line struct {
	who    string
	record slog.Record
}

func newWitness(t *testing.T) *witness {
	return &witness{
		t: t, began: time.Now(), reached: map[path]bool{}, leaders: map[uint64]rsm.Seat{}, seats: map[rsm.Seat]*seat{},
		configurations: map[uint64]rsm.Configuration{}, wipes: map[string]int{},
	}
}

// violation fails the schedule.
func (w *witness) violation(format string, args ...any) {
	w.t.Helper()
	w.t.Errorf("at %v: %s", time.Since(w.began), fmt.Sprintf(format, args...))
}

// note adds a line of the simulator's own to the log.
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

// reader is the log handler of one process.
type reader struct {
	w    *witness
	disk disk
}

// logger returns the logger for a process that is about to start on a host.
func (w *witness) logger(host string) *slog.Logger {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slog.New(handler{reader: &reader{w, disk{host, w.wipes[host]}}})
}

type handler struct {
	*reader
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
	w.lines = append(w.lines, line{h.disk.host, record})

	switch message := record.Message; {
	case message == "elected":
		w.elected(attribute[rsm.Seat](record, "seat"), attribute[uint64](record, "term"))
	case message == "configured", message == "restoring":
		w.configured(h.reader, attribute[rsm.Seat](record, "seat"), attribute[uint64](record, "index"),
			attribute[rsm.Configuration](record, "configuration"), message == "restoring")
	case message == "sending commands again":
		w.reached[batchLost] = true
	case strings.HasPrefix(message, "raft: found conflict"):
		w.reached[logOverwritten] = true
	case strings.HasPrefix(message, "set the old data aside"):
		w.reached[returnedAfresh] = true
		if reason := attribute[string](record, "reason"); strings.Contains(reason, "lost entries") {
			w.violation("%s gave up its seat, though its disk kept all that was synced: %s", h.disk.host, reason)
		}
	}
	return nil
}

// attribute panics if the record has none of that name and type, so that a check
// cannot go blind when a log line is changed.
func attribute[T any](record slog.Record, key string) T {
	for attr := range record.Attrs {
		if value, ok := attr.Value.Any().(T); ok && attr.Key == key {
			return value
		}
	}
	panic(fmt.Sprintf("the log line %q has no %s", record.Message, key))
}

func (w *witness) elected(id rsm.Seat, term uint64) {
	if other, ok := w.leaders[term]; ok {
		w.violation("term %d has two leaders: seat %d and seat %d", term, other, id)
	}
	w.leaders[term], w.term = id, max(w.term, term)
	if w.seats[id].config.Joint() {
		w.reached[electedWhileJoint] = true
	}
}

func (w *witness) configured(r *reader, id rsm.Seat, index uint64, config rsm.Configuration, bySnapshot bool) {
	s := w.seats[id]
	switch {
	case s == nil:
	case s.disk != r.disk:
		w.violation("seat %d was taken by disk %v, and now by %v", id, s.disk, r.disk)
	case bySnapshot && len(s.config.Voters) > 0:
		w.reached[snapshotToLaggard] = true
	case bySnapshot && r.disk.wipes > 0:
		w.reached[snapshotToSuccessor] = true
	case !bySnapshot && s.reader == r && !isOneStep(s.config, config):
		w.violation("seat %d went from %+v straight to %+v", id, s.config, config)
	}
	w.seats[id] = &seat{r.disk, r, config}

	if other, ok := w.configurations[index]; ok && (!slices.Equal(other.Voters, config.Voters) || !slices.Equal(other.Outgoing, config.Outgoing)) {
		w.violation("at entry %d, seat %d has the configuration %+v and another %+v", index, id, config, other)
	}
	w.configurations[index], w.latest = config, max(w.latest, index)
	if config.Joint() {
		w.joint.Notify()
	}
}

// isOneStep reports whether voters change only by way of a joint configuration,
// and are demoted before they are dropped.
func isOneStep(from, to rsm.Configuration) bool {
	kept := slices.Concat(to.Voters, to.Learners)
	if slices.ContainsFunc(slices.Concat(from.Voters, from.Outgoing), func(s rsm.Seat) bool { return !slices.Contains(kept, s) }) {
		return false
	}
	if to.Joint() {
		return !from.Joint() && slices.Equal(to.Outgoing, from.Voters)
	}
	return slices.Equal(to.Voters, from.Voters)
}

// leader returns the host that was elected last.
func (w *witness) leader() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.seats[w.leaders[w.term]].disk.host
}

// wentDown counts the rare moments at which a host can go down.
func (w *witness) wentDown(host string, lostPower bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	config := w.configurations[w.latest]
	voters := slices.Concat(config.Voters, config.Outgoing)
	switch {
	case !slices.ContainsFunc(voters, func(id rsm.Seat) bool { return w.seats[id] != nil && w.seats[id].disk.host == host }):
	case config.Joint():
		w.reached[crashWhileJoint] = true
	case len(voters) == 1 && lostPower:
		w.reached[loneVoterCrashed] = true
	}
}

// wipe notes that a host's disk is lost, unless the cluster could not bear that.
func (w *witness) wipe(host string) (borne bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.wipes[host]++
	if borne = w.survives(w.configurations[w.latest]); !borne {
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

// stranded reports whether lost disks have left no quorum in the latest
// configuration, or in one that its voters still go by.
func (w *witness) stranded() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	latest := w.configurations[w.latest]
	return !w.survives(latest) || slices.ContainsFunc(slices.Concat(latest.Voters, latest.Outgoing), func(id rsm.Seat) bool {
		return w.seats[id] != nil && !w.lost(id) && !w.survives(w.seats[id].config)
	})
}
