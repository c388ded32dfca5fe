package admin

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/quorate/quorate/raftnode/internal/replica"
)

// collector is a [prometheus.Collector]. For each scrape it reads one R, and derives all its
// metrics from that.
type collector[R any] struct {
	read    func() R
	metrics []metric[R]
}

// metric is a metric's description, and the function that emits its series.
type metric[R any] struct {
	desc    *prometheus.Desc
	collect func(R, series)
}

func define[R any](name, help string, collect func(R, series), labels ...string) metric[R] {
	return metric[R]{prometheus.NewDesc("quorate_"+name, help, labels, nil), collect}
}

// gauge defines a gauge that has one series and no labels.
func gauge[R any, N int | uint64](name, help string, value func(R) N) metric[R] {
	return define(name, help, func(r R, s series) { s.gauge(float64(value(r))) })
}

// boolean is [gauge] for a condition, which is exposed as 1 or 0.
func boolean[R any](name, help string, value func(R) bool) metric[R] {
	return define(name, help, func(r R, s series) { s.flag(value(r)) })
}

func (c collector[R]) Describe(descs chan<- *prometheus.Desc) {
	for _, m := range c.metrics {
		descs <- m.desc
	}
}

func (c collector[R]) Collect(out chan<- prometheus.Metric) {
	reading := c.read()
	for _, m := range c.metrics {
		m.collect(reading, series{m.desc, out})
	}
}

// series emits the samples of one metric.
type series struct {
	desc *prometheus.Desc
	out  chan<- prometheus.Metric
}

func (s series) gauge(value float64, labels ...string) {
	for i, label := range labels {
		labels[i] = strings.ToValidUTF8(label, "?")
	}
	s.send(prometheus.NewConstMetric(s.desc, prometheus.GaugeValue, value, labels...))
}

func (s series) flag(set bool, labels ...string) {
	if set {
		s.gauge(1, labels...)
	} else {
		s.gauge(0, labels...)
	}
}

func (s series) counter(value uint64, labels ...string) {
	s.send(prometheus.NewConstMetric(s.desc, prometheus.CounterValue, float64(value), labels...))
}

func (s series) histogram(c replica.Counts, labels ...string) {
	within, count := make(map[float64]uint64, shownBuckets), uint64(0)
	for i, n := range c.In[:shownBuckets] {
		count += n
		within[replica.Bound(i)] = count
	}
	s.send(prometheus.NewConstHistogram(s.desc, c.Total(), c.Seconds, within, labels...))
}

func (s series) send(m prometheus.Metric, err error) {
	if err != nil {
		m = prometheus.NewInvalidMetric(s.desc, err)
	}
	s.out <- m
}
