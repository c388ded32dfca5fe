package transport

import (
	"log/slog"
	"net"
	"slices"
	"sync"
	"time"
)

const (
	refusalPeriod     = time.Minute
	refusalsPerPeriod = 20
)

// refusalLog logs refused connections and requests. Callers retry and may be many, so in each
// period it logs a message at most once for each host, and at most refusalsPerPeriod lines in all.
type refusalLog struct {
	log *slog.Logger

	mu     sync.Mutex // Protects the fields below.
	since  time.Time
	logged [][2]string // The message and host of each line in this period.
}

func (r *refusalLog) note(message string, from net.Addr, reason error) {
	host, _, _ := net.SplitHostPort(from.String())
	if r.isNew([2]string{message, host}) {
		r.log.Warn(message, "from", host, "reason", reason.Error())
	}
}

func (r *refusalLog) isNew(key [2]string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.since) > refusalPeriod {
		r.since, r.logged = time.Now(), nil
	}
	if len(r.logged) >= refusalsPerPeriod || slices.Contains(r.logged, key) {
		return false
	}
	r.logged = append(r.logged, key)
	return true
}
