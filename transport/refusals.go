package transport

import (
	"log/slog"
	"net"
	"sync"
	"time"
)

const (
	refusalPeriod     = time.Minute
	refusalsPerPeriod = 20
)

// refusalLog logs who was turned away. Callers retry, and strangers may be many,
// so in each period it logs one line of a kind for a host, and only so many.
type refusalLog struct {
	log *slog.Logger

	mu     sync.Mutex // Guards what follows.
	since  time.Time
	logged map[[2]string]bool
}

func (r *refusalLog) note(what string, from net.Addr, reason error) {
	host, _, _ := net.SplitHostPort(from.String())
	key := [2]string{what, host}
	r.mu.Lock()
	if time.Since(r.since) > refusalPeriod {
		r.since, r.logged = time.Now(), map[[2]string]bool{}
	}
	fresh := !r.logged[key] && len(r.logged) < refusalsPerPeriod
	if fresh {
		r.logged[key] = true
	}
	r.mu.Unlock()
	if fresh {
		r.log.Warn(what, "from", host, "reason", reason.Error())
	}
}
