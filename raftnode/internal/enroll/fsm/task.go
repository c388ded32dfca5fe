package fsm

import (
	"slices"
	"time"
)

// A Job is a request to the state machine that takes time, and ends with [Done]. At most
// one job that writes to the directory may run at a time. [AnswerClaim] and [FindMembers]
// do not write.
type Job interface{ start(*task) }

type (
	// TaskID identifies a running job.
	TaskID uint64
	// CallID matches a [Result] to its [Call].
	CallID uint64
)

// task is a running job, or a part of one. It never blocks. To wait for a result, a
// condition or a time, it registers the function that continues its work, and returns.
type task struct {
	*Enrollment
	id TaskID
	// limit, unless it is zero, caps the deadline of every call.
	limit time.Time
}

// waiter is a task's registered continuation. It runs once: when the result of call
// arrives, or when ready returns true. Either trigger may be absent.
type waiter struct {
	task  *task
	call  CallID
	ready func() bool
	then  func(Result)
}

// resume removes the oldest waiter for which matches returns true, and runs its continuation with
// result. It reports whether there was such a waiter.
func (e *Enrollment) resume(result Result, matches func(waiter) bool) bool {
	i := slices.IndexFunc(e.waiters, matches)
	if i < 0 {
		return false
	}
	then := e.waiters[i].then
	e.waiters = slices.Delete(e.waiters, i, i+1)
	then(result)
	return true
}

// cancel drops the waiters of a job, including those of its subtasks.
func (e *Enrollment) cancel(id TaskID) {
	e.waiters = slices.DeleteFunc(e.waiters, func(w waiter) bool { return w.task.id == id })
}

// finish ends the whole job.
func (t *task) finish(done Done) {
	done.Task = t.id
	t.cancel(t.id)
	t.emit(done)
}

func (t *task) succeed()       { t.finish(Done{}) }
func (t *task) fail(err error) { t.finish(Done{Err: err}) }

// within returns a subtask whose calls all end within d from now.
func (t *task) within(d time.Duration) *task { return &task{t.Enrollment, t.id, t.deadline(d)} }

func (t *task) deadline(d time.Duration) time.Time {
	if at := t.now.Add(d); t.limit.IsZero() || at.Before(t.limit) {
		return at
	}
	return t.limit
}

// stop drops the waiters of this subtask only.
func (t *task) stop() {
	t.waiters = slices.DeleteFunc(t.waiters, func(w waiter) bool { return w.task == t })
}

func (t *task) send(request Request, deadline time.Time, ready func() bool, then func(Result)) {
	t.lastCall++
	t.waiters = append(t.waiters, waiter{t, t.lastCall, ready, then})
	t.emit(Call{Task: t.id, ID: t.lastCall, Deadline: deadline, Request: request})
}

// call asks the driver to carry out a request. The callback then runs when the result arrives.
func (t *task) call(request Request, timeout time.Duration, then func(Result)) {
	t.send(request, t.deadline(timeout), nil, then)
}

// try is like call, but runs failed if the request returns any error, and ok otherwise.
func (t *task) try(request Request, timeout time.Duration, failed func(), ok func(Result)) {
	t.call(request, timeout, func(r Result) {
		if r.Err != nil {
			failed()
			return
		}
		ok(r)
	})
}

// do makes a request that has no deadline, such as a write. If it fails, so does the job.
func (t *task) do(request Request, then func()) {
	t.send(request, time.Time{}, nil, func(r Result) {
		if r.Err != nil {
			t.fail(r.Err)
			return
		}
		then()
	})
}

// await runs the callback then as soon as ready returns true. Ready is evaluated after every event.
func (t *task) await(ready func() bool, then func()) {
	t.waiters = append(t.waiters, waiter{task: t, ready: ready, then: func(Result) { then() }})
}

// sleep runs the callback then after d, or earlier if wake is not nil and returns true.
func (t *task) sleep(d time.Duration, wake func() bool, then func()) {
	t.send(Sleep{}, t.deadline(d), wake, func(Result) { then() })
}

// pause runs the callback then after d, or as soon as surveyDue is set. It is the wait between two
// surveys.
func (t *task) pause(d time.Duration, then func()) {
	t.sleep(d, func() bool { return t.surveyDue }, func() {
		t.surveyDue = false
		then()
	})
}

// changed returns a condition that becomes true when a counter leaves its current value.
func changed(counter *uint64) func() bool {
	before := *counter
	return func() bool { return *counter != before }
}

// forEach visits items one at a time, and then calls done. Visit calls next to continue
// the loop, possibly in a later step, or does not call it to leave the loop.
func forEach[T any](items []T, visit func(item T, next func()), done func()) {
	if len(items) == 0 {
		done()
		return
	}
	visit(items[0], func() { forEach(items[1:], visit, done) })
}
