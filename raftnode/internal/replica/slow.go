package replica

import (
	"fmt"
	"strings"
	"time"

	"github.com/quorate/quorate/internal/rsm"
)

const (
	// slowApply is how long an entry, or a commit with its hooks, may take
	// before it is reported.
	slowApply = 100 * time.Millisecond
	// slowLogGap is the least time between two reports in the log.
	slowLogGap = 10 * time.Second
)

// cost is how long a command took to apply. The zero cost is of no command.
type cost struct {
	service rsm.ServiceID
	body    []byte
	stamp   rsm.Stamp
	took    time.Duration
}

// reportSlow counts a slow step, keeps it for Status, and logs it unless another
// has just been logged.
func (a *applier) reportSlow(step string, took time.Duration, costliest cost) {
	now, took := time.Now(), took.Round(time.Millisecond)
	text := fmt.Sprintf("%s: %s took %v", now.UTC().Format(time.RFC3339), step, took)
	attrs := []any{"step", step, "took", took}
	if costliest.stamp.Position != 0 {
		id, body := costliest.service, costliest.body
		what, stamp, share := a.describe(id, body), costliest.stamp, costliest.took.Round(time.Millisecond)
		text += fmt.Sprintf("; costliest command: %v %s (%d bytes, %v), proposed by %s", id, what, len(body), share, stamp.Proposer)
		attrs = append(attrs, "service", id.String(), "command", what, "bytes", len(body), "command_took", share,
			"proposer", stamp.Proposer, "caller", stamp.Caller())
	}
	a.r.lastSlowApply.Store(new(strings.ToValidUTF8(text, "?")))
	count := a.r.slowApplies.Add(1)
	if now.Sub(a.slowLogged) >= slowLogGap {
		a.slowLogged = now
		a.r.config.Logger.Warn("slow apply", append(attrs, "count", count)...)
	}
}

// describe returns a command's kind and subject, if its service can tell them.
func (a *applier) describe(id rsm.ServiceID, body []byte) string {
	if describer, ok := a.r.config.Services[id].(rsm.Describer); ok {
		return describer.Describe(body)
	}
	return "command"
}
