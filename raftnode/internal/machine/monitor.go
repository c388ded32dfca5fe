package machine

import (
	"errors"
	"sync/atomic"

	"github.com/quorate/quorate/internal/rsm"
)

// Part is a part of a machine that a node calls.
type Part int

// Where several are running, the first is the likeliest to hold the others up.
const (
	Apply Part = iota
	LeaseEnded
	Hook
	Describe
	Load
	Lead
	Query
	Check
	parts
)

func (p Part) String() string {
	return [parts]string{"Apply", "LeaseEnded", "AfterCommit hook", "Describe", "Load", "Lead", "Query", "Check"}[p]
}

// Monitor tells a machine's faults and delays from its node's. The zero value is
// ready, and it is safe for concurrent use.
type Monitor struct{ running [parts]atomic.Int32 }

// Enter notes that a part is running, until Leave.
func (m *Monitor) Enter(p Part) { m.running[p].Add(1) }

// Leave ends an Enter.
func (m *Monitor) Leave(p Part) { m.running[p].Add(-1) }

// Running returns a part that has been called and has not returned, if any.
func (m *Monitor) Running() (Part, bool) {
	for p := range parts {
		if m.running[p].Load() > 0 {
			return p, true
		}
	}
	return 0, false
}

// Run calls a part whose panic is to stop the node. The panic goes on, as an error
// that matches [rsm.ErrMachineFailed].
func (m *Monitor) Run(p Part, call func()) {
	m.Enter(p)
	defer m.Leave(p)
	defer func() {
		if value := recover(); value != nil {
			panic(rsm.Errorf(rsm.ErrMachineFailed, "%v (in the machine's %v)", value, p))
		}
	}()
	call()
}

// Failed returns a machine's error as the reason for its node to stop, or nil for
// nil. Every call on that node then fails with it, so of another call's error only
// the words are kept: a proposer would take a Rejection in it for its own.
func Failed(err error) error {
	if err == nil {
		return nil
	}
	if encoded := rsm.EncodeError(err); len(encoded.GetCodes()) > 0 || encoded.GetRejection() != nil {
		err = errors.New(err.Error())
	}
	return rsm.Mark(err, rsm.ErrMachineFailed)
}
