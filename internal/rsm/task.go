package rsm

import (
	"math/rand/v2"
	"time"
)

// Leader is a Service with work to do on the leader, such as ending overdue leases.
type Leader interface {
	// Lead returns that work for one term. The applier calls it once this node leads and
	// has applied the entries of all earlier terms.
	Lead(Leadership) []Task
}

// Leadership describes the leader to its tasks.
type Leadership struct {
	Seat            Seat
	ElectionTimeout time.Duration
	// Rand is the only source of randomness that a task may use.
	Rand *rand.Rand
}

// Task is a state machine that runs on the leader. The applier steps it between
// transactions, so it can use the applier's data without a lock, and it must not block.
type Task interface {
	// Step handles one event. An error stops the node.
	Step(now Moment, event TaskEvent) (TaskEffects, error)
}

// Moment is the input that a task gets at every step, besides the event.
type Moment struct {
	// Time is the node's own clock.
	Time time.Time
	// Clock is the cluster time of the last entry applied.
	Clock Time
	// Health is the leader's latest view of the seats. Its Leader and Seats are always set.
	Health Health
}

// TaskEvent is why a task is stepped. It is one of the five types that follow.
type TaskEvent interface{ taskEvent() }

type (
	// StateChanged is a task's first event, and follows every committed transaction.
	StateChanged struct{}
	// HealthChanged reports a new [Moment.Health].
	HealthChanged struct{}
	// TimerFired reports that the time in [TaskEffects.WakeAt] has come.
	TimerFired struct{}
	// RequestDone ends one of the task's requests. Err is nil if the command was applied. Otherwise
	// it is the command's rejection, or says why the request was not carried out.
	RequestDone struct{ Err error }
	// Deposed reports that the node is no longer the leader, and is a task's last event. A
	// request in progress may still take effect. The effects returned by this step are
	// ignored.
	Deposed struct{}
)

func (StateChanged) taskEvent()  {}
func (HealthChanged) taskEvent() {}
func (TimerFired) taskEvent()    {}
func (RequestDone) taskEvent()   {}
func (Deposed) taskEvent()       {}

// TaskEffects is what a task asks of the replica.
type TaskEffects struct {
	// Request, if set, is carried out once. Only plain commands may overlap: they are proposed in
	// order, and unless they fail, their [RequestDone] events come in that order. Any other request
	// must be the task's only one until it is done.
	Request *TaskRequest

	// The remaining fields replace those of the task's previous step. Zero cancels one.

	// WakeAt asks for [TimerFired] at a time on the node's clock.
	WakeAt time.Time
	// ClockDue, if not zero, keeps the cluster clock advancing. It also asks for a
	// [StateChanged] soon after the clock reaches this time, which may be [Never]. An idle
	// leader appends empty entries for both purposes.
	ClockDue Time
	// WatchMatch asks for [HealthChanged] as soon as any seat has stored this index.
	WatchMatch uint64
}

// TaskRequest is a command to propose, or else a leadership transfer.
type TaskRequest struct {
	// Command is a command of the task's service. It is never sent again in a later term.
	Command []byte
	// NotBefore, if set, is the time on the node's clock until which Command is held back.
	NotBefore time.Time
	// Configuration, if set, puts Command in an entry that changes Raft's configuration. The
	// change takes effect only if the command's Apply calls [Tx.Reconfigure] with the same value.
	//
	// It must be one step from the present configuration: a change of learners only, the entry
	// into a joint configuration (which may change learners too), or the exit from one and
	// nothing else. Otherwise the request fails with [ErrInvalid].
	Configuration *Configuration

	// TransferTo is the voter that should become the leader. Success ends the term, so the
	// task gets a [RequestDone] only for a failure, after an election timeout.
	TransferTo Seat
}
