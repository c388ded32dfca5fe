package machine

import (
	"errors"
	"sync/atomic"

	"github.com/quorate/quorate/internal/rsm"
)

// Part identifies a method or hook of the user's machine.
type Part int

// The parts are ordered by how likely each is to be blocking the others, most likely first.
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

// Monitor records which parts of the user's machine are running, so that a panic or a hang
// can be attributed to the machine instead of the node. The zero value is ready, and it is
// safe for concurrent use.
type Monitor struct{ running [parts]atomic.Int32 }

// Enter notes that a part is running, until Leave.
func (m *Monitor) Enter(p Part) { m.running[p].Add(1) }

// Leave notes that a part passed to Enter has returned.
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

// Run calls a part whose panic should stop the node. It turns such a panic into a new one,
// whose value is an error that matches [rsm.ErrMachineFailed].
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

// Failed converts a machine's error into the reason for its node to stop. It returns nil
// for nil. Every call on the stopped node fails with that reason, so sentinels and any
// Rejection in err are reduced to text. Otherwise a proposer would take them for its own
// command's outcome.
func Failed(err error) error {
	if err == nil {
		return nil
	}
	if encoded := rsm.EncodeError(err); len(encoded.GetCodes()) > 0 || encoded.GetRejection() != nil {
		err = errors.New(err.Error())
	}
	return rsm.Mark(err, rsm.ErrMachineFailed)
}
