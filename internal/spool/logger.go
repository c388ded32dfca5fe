package spool

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"
)

// Logger returns a logger that passes its records to target through a queue, and that queue. Every
// method of target's handler is called from the queue, and none by the code that logs. So a value
// must not be changed after it has been logged.
//
// If target came from Logger, it is returned with the queue that it has. A nil target discards
// everything.
func Logger(target *slog.Logger) (*slog.Logger, *Queue) {
	if target == nil || target.Handler() == slog.DiscardHandler {
		return slog.New(slog.DiscardHandler), NewQueue(nil)
	}
	if h, ok := target.Handler().(*handler); ok {
		return target, h.queue
	}
	root := target.Handler()
	h := &handler{target: root, wantsDebug: new(atomic.Bool), queue: NewQueue(func(dropped uint64) error { return reportDropped(root, dropped) })}
	return slog.New(h), h.queue
}

func reportDropped(to slog.Handler, dropped uint64) error {
	ctx, level := context.Background(), slog.LevelWarn
	if !to.Enabled(ctx, level) {
		level = slog.LevelError
	}
	if !to.Enabled(ctx, level) {
		return nil
	}
	record := slog.NewRecord(time.Now(), level, "log lines were dropped, because the log was blocked, slow or failing", 0)
	record.AddAttrs(slog.Uint64("dropped", dropped))
	return to.Handle(ctx, record)
}

// handler is a [slog.Handler] that queues its records.
type handler struct {
	queue *Queue
	// wantsDebug is the target's last answer on whether it takes debug records.
	wantsDebug *atomic.Bool

	// target is the handler to write to. WithAttrs and WithGroup leave it nil, and set derive to
	// make it when it is first needed. Only the queue's writes use these two.
	target slog.Handler
	derive func() slog.Handler
}

// Enabled is always true, since the target's Enabled may block too. It is asked from the queue.
func (*handler) Enabled(context.Context, slog.Level) bool { return true }

func (h *handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return &handler{queue: h.queue, wantsDebug: h.wantsDebug, derive: func() slog.Handler { return h.resolve().WithAttrs(attrs) }}
}

func (h *handler) WithGroup(name string) slog.Handler {
	return &handler{queue: h.queue, wantsDebug: h.wantsDebug, derive: func() slog.Handler { return h.resolve().WithGroup(name) }}
}

func (h *handler) resolve() slog.Handler {
	if h.target == nil {
		h.target = h.derive()
	}
	return h.target
}

func (h *handler) Handle(ctx context.Context, record slog.Record) error {
	record, size, debug := record.Clone(), len(record.Message), record.Level < slog.LevelInfo
	for attr := range record.Attrs {
		if attr.Value.Kind() == slog.KindString {
			size += len(attr.Value.String())
		}
	}
	h.queue.add(line{size: size, optional: debug && !h.wantsDebug.Load(), write: func() error {
		target := h.resolve()
		enabled := target.Enabled(ctx, record.Level)
		if debug {
			h.wantsDebug.Store(enabled)
		}
		if !enabled {
			return nil
		}
		return target.Handle(ctx, record)
	}})
	return nil
}
