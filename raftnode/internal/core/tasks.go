package core

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// tasks carries out the effects of the services' tasks, which the applier steps. See [rsm.Task].
type tasks struct {
	*node
	// period identifies the current run of the tasks, as in [Status.Period]. It is zero while they
	// are not running.
	period uint64
	all    []task
}

// task has one task's latest effects, and the part of its requests that the core has yet to finish.
type task struct {
	rsm.TaskEffects
	// held has its commands that have yet to go into the outbox, in order.
	held []heldCommand
	// transferTo is the seat that should lead by transferDeadline.
	transferTo       rsm.Seat
	transferDeadline time.Time
}

type heldCommand struct {
	proposal  *proposal
	notBefore time.Time
}

func (t *tasks) start(period uint64, health rsm.Health) {
	t.period = period
	t.assign(StartTasks{period, health})
}

func (t *tasks) stop() {
	if t.period != 0 {
		t.period, t.all = 0, nil
		t.assign(StopTasks{})
	}
}

func (t *tasks) stepped(e TaskStepped) {
	for len(t.all) <= e.Task {
		t.all = append(t.all, task{})
	}
	task := &t.all[e.Task]
	task.TaskEffects = e.Effects
	switch request := e.Effects.Request; {
	case request == nil:
	case request.TransferTo != 0:
		task.transferTo, task.transferDeadline = request.TransferTo, t.now.Add(t.ElectionTimeout)
	default:
		p := &proposal{
			Propose: Propose{Command: &wire.Command{Service: uint32(e.Service), Body: request.Command}, Term: t.term, Configuration: request.Configuration},
			done: func(err error) {
				if t.period == e.Period {
					t.assign(StepTask{e.Task, rsm.RequestDone{Err: err}})
				}
			},
		}
		task.held = append(task.held, heldCommand{p, request.NotBefore})
	}
}

// expireTimers does whatever is due for each task. That includes putting its commands in the outbox.
func (t *tasks) expireTimers(o *outbox) {
	for i := range t.all {
		task := &t.all[i]
		for len(task.held) > 0 && !t.now.Before(task.held[0].notBefore) {
			o.add(task.held[0].proposal)
			task.held = slices.Delete(task.held, 0, 1)
		}
		if t.due(task.WakeAt) {
			task.WakeAt = time.Time{}
			t.assign(StepTask{i, rsm.TimerFired{}})
		}
		if task.transferTo != 0 && t.due(task.transferDeadline) {
			t.assign(StepTask{i, rsm.RequestDone{Err: fmt.Errorf("seat %d did not take over within an election timeout", task.transferTo)}})
			task.transferTo = 0
		}
	}
}

// transferTo returns the seat to which a task is transferring leadership, or zero.
func (t *tasks) transferTo() (to rsm.Seat) {
	for _, task := range t.all {
		to = cmp.Or(to, task.transferTo)
	}
	return to
}

// clockDue returns the earliest cluster time that a task waits for, or zero if none does.
func (t *tasks) clockDue() (due rsm.Time) {
	for _, task := range t.all {
		if task.ClockDue != 0 {
			due = min(task.ClockDue, cmp.Or(due, task.ClockDue))
		}
	}
	return due
}

// watches reports whether any task's WatchMatch index is in (from, to]. Such a task is waiting for
// a seat to store that entry.
func (t *tasks) watches(from, to uint64) bool {
	return slices.ContainsFunc(t.all, func(task task) bool { return from < task.WatchMatch && task.WatchMatch <= to })
}
