package sim

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/quorate/quorate/internal/rsm"
)

// narrator writes the trace of a run. The zero value writes nothing.
type narrator struct {
	out io.Writer
	// detailed adds every message, write and step to the faults, the calls and the nodes' logs.
	detailed bool
}

// note adds a line to the trace.
func (w *world) note(who, format string, args ...any) {
	if w.narrator.out != nil {
		fmt.Fprintf(w.narrator.out, "%4d.%06d %-7s %s\n", w.now/time.Second, w.now%time.Second/time.Microsecond, who, fmt.Sprintf(format, args...))
	}
}

// logger returns a host's logger, which writes to the trace.
func (w *world) logger(h *host) *slog.Logger {
	if w.narrator.out == nil {
		return slog.New(slog.DiscardHandler)
	}
	return slog.New(logHandler{slog.DiscardHandler, h})
}

type logHandler struct {
	slog.Handler
	host *host
}

func (logHandler) Enabled(_ context.Context, level slog.Level) bool { return level > slog.LevelDebug }

func (l logHandler) Handle(_ context.Context, record slog.Record) error {
	line := record.Message
	for attr := range record.Attrs {
		line += " " + attr.String()
	}
	l.host.w.note(l.host.name, "logs: %s", line)
	return nil
}

// describeFrame returns a frame's meaning and a hash of its bytes. It does not use protobuf's own
// text, which differs on purpose from one build to the next.
func describeFrame(p packet) string {
	text := strings.TrimPrefix(fmt.Sprintf("%T", p.frame.GetKind()), "*wire.Frame_")
	if p.frame.GetKind() == nil {
		text = "a greeting"
	}
	for _, m := range p.received.Messages() {
		text = fmt.Sprintf("%v term=%d after=%d/%d entries=%d commit=%d reject=%t",
			m.GetType(), m.GetTerm(), m.GetIndex(), m.GetLogTerm(), len(m.GetEntries()), m.GetCommit(), m.GetReject())
	}
	return fmt.Sprintf("%s #%08x", text, uint32(xxhash.Sum64(rsm.Encode(p.frame))))
}
