package vitals

import (
	"strconv"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership/membersvc"
	"github.com/quorate/quorate/raftnode/internal/replica"
)

// Window is how far back a node's status reports latencies.
const Window = time.Minute

// StageName names a stage of a write. Scripts rely on these names.
type StageName string

// The stages. Write is the whole, and the others are its parts.
const (
	Write       StageName = "write"
	Admission   StageName = "admission"
	Queue       StageName = "queue"
	Sync        StageName = "sync"
	RoundTrip   StageName = "round_trip"
	Replication StageName = "replication"
	Apply       StageName = "apply"
	Commit      StageName = "commit"
)

// Stage is one of a node's histograms.
type Stage struct {
	Name StageName
	// Of is the peer of a round trip or a replication, and the service of an apply.
	Of        string
	Histogram *replica.Histogram
	// Running is how long the node has been waiting in this stage, if it is now.
	Running time.Duration
}

// Stages lists the histograms of the node that has the seat self, in the order of a write's path.
func Stages(m *replica.Meters, self rsm.Seat, servers []membersvc.Server, leads bool) []Stage {
	stages := []Stage{
		{Write, "", &m.Proposal, m.Proposing()}, {Admission, "", &m.Admission, 0}, {Queue, "", &m.Queue, m.Queueing()}, {Sync, "", &m.Fsync, m.Syncing()},
	}
	for _, s := range servers {
		if s.Seat == self {
			continue
		}
		peer, silence, unacknowledged := m.Peer(s.Seat), time.Duration(0), s.Progress.Unacknowledged
		if leads && !s.Progress.Answering {
			silence, unacknowledged = s.Progress.Silence, 0
		}
		stages = append(stages, Stage{RoundTrip, s.Name, &peer.RoundTrip, silence}, Stage{Replication, s.Name, &peer.Replication, unacknowledged})
	}
	service, took := m.Applying()
	running := map[rsm.ServiceID]time.Duration{service: took}
	for id := rsm.Core; id <= rsm.MachineHistory; id++ {
		stages = append(stages, Stage{Apply, id.String(), &m.Apply[id], running[id]})
	}
	return append(stages, Stage{Commit, "", &m.Commit, running[0]})
}

// Latencies summarises the last [Window] of each stage in which anything happened.
func Latencies(stages []Stage) (all []rsm.Latency) {
	for _, s := range stages {
		recent := s.Histogram.Recent()
		if recent.Total() == 0 && s.Running == 0 {
			continue
		}
		w := &wire.Latency{Stage: string(s.Name), Of: s.Of, MeanSeconds: recent.Seconds / float64(max(recent.Total(), 1)), RunningSeconds: s.Running.Seconds()}
		for i, n := range recent.In {
			if n > 0 {
				w.Buckets = append(w.Buckets, &wire.LatencyBucket{UpToSeconds: replica.Bound(i), Count: n})
			}
		}
		all = append(all, rsm.DecodeLatency(w))
	}
	return all
}

// FormatSeconds writes a duration for people, with three significant digits. Zero is "".
func FormatSeconds(seconds float64) string {
	value, unit := seconds, " s"
	switch {
	case seconds == 0:
		return ""
	case seconds < 999.5e-6:
		value, unit = max(seconds*1e6, 0.01), " µs"
	case seconds < 0.9995:
		value, unit = seconds*1e3, " ms"
	case seconds >= 999.5:
		return strconv.FormatFloat(seconds/60, 'f', 0, 64) + " min"
	}
	return strconv.FormatFloat(value, 'g', 3, 64) + unit
}
