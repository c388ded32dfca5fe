package raftnode

import (
	"context"
	"net"

	"github.com/quorate/quorate/raftnode/internal/monitor"
	"github.com/quorate/quorate/transport/auth"
)

// monitorHooks wraps the hooks that the program has set, so that m tracks their calls.
func (s *settings) monitorHooks(m *monitor.Monitor) {
	if authorize := s.Authorize; authorize != nil {
		s.Authorize = func(ctx context.Context, r auth.Request) error {
			return m.Serve(monitor.Authorize, monitor.Subject{Note: "a request", Detail: string(r.Action)}, func() error { return authorize(ctx, r) })
		}
	}
	if dial := s.Dial; dial != nil {
		s.Dial = func(ctx context.Context, address string) (conn net.Conn, err error) {
			err = m.ServeUntil(ctx, monitor.Dial, func() (err error) {
				conn, err = dial(ctx, address)
				return err
			})
			return conn, err
		}
	}
	if lookup := s.LookupHost; lookup != nil {
		s.LookupHost = func(ctx context.Context, host string) (hosts []string, err error) {
			err = m.ServeUntil(ctx, monitor.LookupHost, func() (err error) {
				hosts, err = lookup(ctx, host)
				return err
			})
			return hosts, err
		}
	}
}

// blockedCalls returns the calls into the program that have blocked, as clients may be told of
// them. If the program authorizes requests, it leaves out the text that may name a key.
func (r *reporter) blockedCalls() []monitor.Call {
	calls := r.services.runner.Running(monitor.BlockedAfter)
	for i := range calls {
		if r.authorizes {
			calls[i].Subject.Detail = ""
		}
	}
	return calls
}

// awaitedByApplier describes the call that the applier is waiting for, if it is among calls, which
// are in the order of their parts. Otherwise it returns "".
func awaitedByApplier(calls []monitor.Call) string {
	if len(calls) == 0 || !calls[0].Part.OnApplier() {
		return ""
	}
	return calls[0].Awaited()
}
