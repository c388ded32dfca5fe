package statefulset

import (
	"sync"
	"time"
)

// podSupervisor is the supervisor of one pod's node. Every pod does the same work, which is safe to
// repeat, so one pod that reaches the API is enough. Run (round.go) makes all the requests to the API,
// in rounds. AwaitStop (stop.go) runs beside it, and uses what the last round has read.
type podSupervisor struct {
	api *api
	pod string
	// wake starts the next round early.
	wake chan struct{}

	mu   sync.Mutex // Guards the fields below.
	view view
	// stopping is when AwaitStop was first called, and stopBlocker what it is waiting for.
	stopping    time.Time
	stopBlocker string
	warning     string
}

// view is what the last round read of the set and of its own pod.
type view struct {
	set statefulSet
	// setAt is when the request for the set began. It is zero if the last one failed.
	setAt time.Time
	pod   metadata
}

func newPodSupervisor(api *api, pod string) *podSupervisor {
	return &podSupervisor{api: api, pod: pod, wake: make(chan struct{}, 1)}
}

// with runs access under the mutex.
func (p *podSupervisor) with(access func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	access()
}

// Warning implements supervisor.Supervisor.
func (p *podSupervisor) Warning() (warning string) {
	p.with(func() { warning = p.warning })
	return warning
}

func (p *podSupervisor) isStopping() (is bool) {
	p.with(func() { is = !p.stopping.IsZero() })
	return is
}
