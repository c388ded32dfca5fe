package statefulset

import (
	"context"
	"fmt"
	"strings"
	"time"
)

// notice is the content of an event. One with no text says nothing.
type notice struct {
	reason reason
	text   string
}

type reason string

const (
	scaling reason = "Scaling"
	scaled  reason = "Scaled"
	waiting reason = "Waiting"
	advised reason = "NeedsOperator"
)

func (n notice) isWarning() bool { return n.text != "" && (n.reason == waiting || n.reason == advised) }

func (n notice) eventType() string {
	if n.isWarning() {
		return "Warning"
	}
	return "Normal"
}

const (
	// A warning is first posted once its topic has had one for firstGap. The gap before the next
	// doubles, up to longestGap, so that a text that keeps changing does not flood the API.
	firstGap   = 2 * time.Second
	longestGap = 30 * time.Second
	// refresh is how often a warning that stays is posted again. Kubernetes keeps an event for an hour.
	refresh = 20 * time.Minute
)

// topic decides which of a series of notices on one subject are posted.
type topic struct {
	posted notice
	// since is when the present warnings began, or the last was posted. It is zero with no warning.
	since time.Time
	gap   time.Duration
}

// due reports whether n should be posted now. If it then is, call done.
func (t *topic) due(now time.Time, n notice) bool {
	switch {
	case !n.isWarning():
		if t.since = (time.Time{}); t.posted.isWarning() {
			t.posted = notice{}
		}
		return n.text != "" && n != t.posted
	case t.since.IsZero():
		t.since, t.gap = now, firstGap
	}
	return n != t.posted && now.Sub(t.since) >= t.gap || now.Sub(t.since) >= refresh
}

func (t *topic) done(now time.Time, n notice) {
	if t.posted = n; n.isWarning() {
		t.since, t.gap = now, min(2*t.gap, longestGap)
	}
}

// topics has what a pod posts about: a change of members, advice to the operator, and what the pod
// itself is waiting for, once on the set and once on the pod.
type topics struct{ change, advice, self, selfOnPod topic }

// announce posts the notices that are due. Those about this pod go to the pod as well as to the set.
func (r *runner) announce(ctx context.Context, set statefulSet, s *situation) {
	c, self, pod := r.node.Condition(), notice{reason: waiting}, reference{APIVersion: "v1", Kind: "Pod", Name: r.pod}
	r.with(func() {
		if pod.UID = r.view.pod.UID; r.stopBlocker != "" {
			self.text = fmt.Sprintf("%s does not stop yet, and is waiting for %s", r.pod, r.stopBlocker)
		} else if c.WaitingFor != "" && r.stopping.IsZero() {
			self.text = fmt.Sprintf("%s is waiting for %s", r.pod, c.WaitingFor)
		}
	})
	advice := notice{reason: advised}
	if c.Leads || !c.HasLeader { // Otherwise the leader gives the same advice.
		advice.text = strings.Join(s.advice, "; ")
	}
	post := func(t *topic, about reference, n notice) {
		if now := time.Now(); t.due(now, n) && about.UID != "" && s.check(r.api.post(ctx, r.pod, about, n)) {
			t.done(now, n)
		}
	}
	whole := reference{APIVersion: "apps/v1", Kind: "StatefulSet", Name: set.name, UID: set.uid}
	post(&r.topics.change, whole, s.change)
	post(&r.topics.advice, whole, advice)
	post(&r.topics.self, whole, self)
	post(&r.topics.selfOnPod, pod, self)
}
