package apply

import (
	"fmt"
	"time"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/raftnode/internal/core"
)

// tasks holds the services' tasks, which run only while this node leads. See [rsm.Task].
type tasks struct {
	// jobs queues the core's requests to start, step or stop the tasks. They are run once the open
	// transaction has ended.
	jobs    []core.Job
	period  uint64
	health  rsm.Health
	running []runningTask
}

type runningTask struct {
	rsm.Task
	service rsm.ServiceID
	// reported has the task's effects as last sent to the core, without their one-time Request.
	reported rsm.TaskEffects
}

// stepTasks runs the leader's tasks between transactions. If a transaction has just been committed,
// it first gives each task a StateChanged event. It then runs the queued jobs.
func (a *Applier) stepTasks(committed bool) (err error) {
	t := &a.tasks
	if committed {
		err = a.stepAll(rsm.StateChanged{})
	}
	for _, job := range t.jobs {
		if err != nil {
			break
		}
		switch j := job.(type) {
		case core.StartTasks:
			t.period, t.health, t.running = j.Period, j.Health, a.newTasks()
			err = a.stepAll(rsm.StateChanged{})
		case core.StopTasks:
			err = a.stepAll(rsm.Deposed{})
			t.running = nil
		case core.UpdateHealth:
			t.health = j.Health
			err = a.stepAll(rsm.HealthChanged{})
		case core.StepTask:
			err = a.step(j.Task, j.Event)
		}
	}
	t.jobs = t.jobs[:0]
	return err
}

func (a *Applier) newTasks() (tasks []runningTask) {
	for _, id := range a.order {
		if leader, ok := a.Services[id].(rsm.Leader); ok {
			for _, task := range leader.Lead(a.Leadership) {
				tasks = append(tasks, runningTask{Task: task, service: id})
			}
		}
	}
	return tasks
}

func (a *Applier) stepAll(event rsm.TaskEvent) error {
	for i := range a.tasks.running {
		if err := a.step(i, event); err != nil {
			return err
		}
	}
	return nil
}

// step steps one task, and reports its effects unless they are the same as before.
func (a *Applier) step(i int, event rsm.TaskEvent) error {
	task := &a.tasks.running[i]
	effects, err := task.Step(rsm.Moment{Time: a.Now(), Clock: a.clock(), Health: a.tasks.health}, event)
	if err != nil {
		return fmt.Errorf("%v: %w", task.service, err)
	}
	if event == (rsm.TimerFired{}) {
		task.reported.WakeAt = time.Time{}
	}
	if effects != task.reported {
		a.Report(core.TaskStepped{Period: a.tasks.period, Task: i, Service: task.service, Effects: effects})
		task.reported, task.reported.Request = effects, nil
	}
	return nil
}
