package rsm

import "github.com/quorate/quorate/internal/wire"

// Latency is how long one stage of a write has recently taken. Packages raftnode and client both
// export it, and the first documents it.
type Latency struct {
	Stage          string          `json:"stage"`
	Of             string          `json:"of"`
	Count          uint64          `json:"count"`
	MeanSeconds    float64         `json:"mean_seconds"`
	P50Seconds     float64         `json:"p50_seconds"`
	P99Seconds     float64         `json:"p99_seconds"`
	MaxSeconds     float64         `json:"max_seconds"`
	RunningSeconds float64         `json:"running_seconds"`
	Buckets        []LatencyBucket `json:"buckets"`
}

// LatencyBucket counts the durations that were at most UpToSeconds, and over half of that.
type LatencyBucket struct {
	UpToSeconds float64 `json:"up_to_seconds"`
	Count       uint64  `json:"count"`
}

// EncodeLatency returns a Latency's message, which leaves out what [DecodeLatency] can derive.
func EncodeLatency(l Latency) *wire.Latency {
	w := &wire.Latency{Stage: l.Stage, Of: l.Of, MeanSeconds: l.MeanSeconds, RunningSeconds: l.RunningSeconds}
	for _, b := range l.Buckets {
		w.Buckets = append(w.Buckets, &wire.LatencyBucket{UpToSeconds: b.UpToSeconds, Count: b.Count})
	}
	return w
}

// DecodeLatency returns the Latency of a message, with its count and its quantiles.
func DecodeLatency(w *wire.Latency) Latency {
	l := Latency{Stage: w.GetStage(), Of: w.GetOf(), MeanSeconds: w.GetMeanSeconds(), RunningSeconds: w.GetRunningSeconds(), Buckets: []LatencyBucket{}}
	for _, b := range w.GetBuckets() {
		l.Buckets, l.Count = append(l.Buckets, LatencyBucket{b.GetUpToSeconds(), b.GetCount()}), l.Count+b.GetCount()
	}
	shorter := uint64(0)
	for _, b := range l.Buckets {
		if 2*shorter < l.Count {
			l.P50Seconds = b.UpToSeconds
		}
		if 100*shorter < 99*l.Count {
			l.P99Seconds = b.UpToSeconds
		}
		l.MaxSeconds, shorter = b.UpToSeconds, shorter+b.Count
	}
	return l
}
