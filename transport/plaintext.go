package transport

import (
	"container/list"
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/quorate/quorate/internal/mixedtls"
	"github.com/quorate/quorate/internal/wire"
)

// maxPlaintextName bounds the name under which a caller is listed. Any member's name fits.
const maxPlaintextName = 256

// PlaintextCallers records who uses plaintext on a server that accepts TLS too. A connection counts
// from its first call, so a check of the port does not. A nil PlaintextCallers records nothing.
type PlaintextCallers struct {
	mu   sync.Mutex // Protects the fields below, and every plaintextState.
	open list.List  // Of *plaintextCaller, one for each connection, oldest first.
	// gone has the callers whose connections closed last, newest first and each once. Forgot says that
	// there were more.
	gone   []*plaintextCaller
	forgot bool
	// lastClosed is when a connection last closed, or else when the recording began.
	lastClosed time.Time
}

type plaintextCaller struct {
	kind, name, address string
	closed              time.Time
}

func (c *plaintextCaller) key() mixedtls.CallerKey { return mixedtls.Key(c.kind, c.name, c.address) }

// plaintextState is a connection's part of a [PlaintextCallers].
type plaintextState struct {
	caller *plaintextCaller
	place  *list.Element
	closed bool
}

// NewPlaintextCallers returns an empty record.
func NewPlaintextCallers() *PlaintextCallers { return &PlaintextCallers{lastClosed: time.Now()} }

// note records the caller of a request, unless it uses TLS. A connection keeps the first name that it
// gives. A server that gives none is not recorded, since its other connections name it.
func (p *PlaintextCallers) note(ctx context.Context, kind, name string) {
	if p == nil || connOf(ctx).caller.Certificate != nil || kind == mixedtls.Server && name == "" {
		return
	}
	conn := connOf(ctx)
	p.mu.Lock()
	defer p.mu.Unlock()
	state := &conn.plaintext
	if state.caller == nil {
		state.caller = &plaintextCaller{address: conn.String()}
		if state.closed { // The caller did not wait for its answer.
			defer p.depart(state.caller)
		} else {
			state.place = p.open.PushBack(state.caller)
		}
	}
	if state.caller.name == "" {
		state.caller.kind, state.caller.name = kind, strings.Clone(strings.ToValidUTF8(name[:min(len(name), maxPlaintextName)], ""))
	}
}

// closed records that a connection has ended. It may be called more than once.
func (p *PlaintextCallers) closed(conn *connState) {
	if p == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if state := &conn.plaintext; !state.closed {
		if state.closed = true; state.caller != nil {
			p.open.Remove(state.place)
			p.depart(state.caller)
		}
	}
}

// depart puts a caller first among those that have gone. The caller holds mu.
func (p *PlaintextCallers) depart(c *plaintextCaller) {
	p.lastClosed = time.Now()
	c.closed = p.lastClosed
	key := c.key()
	p.gone = slices.Insert(slices.DeleteFunc(p.gone, func(other *plaintextCaller) bool { return other.key() == key }), 0, c)
	if len(p.gone) > mixedtls.MaxCallers {
		p.gone, p.forgot = p.gone[:mixedtls.MaxCallers], true
	}
}

// Report lists up to [mixedtls.MaxCallers] callers. It returns nil if p is nil.
func (p *PlaintextCallers) Report() *wire.PlaintextReport {
	if p == nil {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	report := &wire.PlaintextReport{Connections: uint32(p.open.Len()), More: p.forgot}
	if p.open.Len() == 0 {
		report.Quiet = int64(time.Since(p.lastClosed))
	}
	listed := map[mixedtls.CallerKey]bool{}
	for c := range p.all {
		if listed[c.key()] {
			continue
		}
		if len(listed) == mixedtls.MaxCallers {
			report.More = true
			break
		}
		listed[c.key()] = true
		entry := &wire.PlaintextCaller{Kind: c.kind, Name: c.name, Address: c.address, Connected: c.closed.IsZero()}
		if !entry.GetConnected() {
			entry.Idle = int64(time.Since(c.closed))
		}
		report.Callers = append(report.Callers, entry)
	}
	return report
}

// all yields the callers that are connected, and then those that have gone. The caller holds mu.
func (p *PlaintextCallers) all(yield func(*plaintextCaller) bool) {
	for e := p.open.Front(); e != nil; e = e.Next() {
		if c, _ := e.Value.(*plaintextCaller); !yield(c) {
			return
		}
	}
	slices.Values(p.gone)(yield)
}
