package transport

import (
	"context"
	"sync"
	"time"
)

// workerLife is for how long a goroutine of [workers] accepts further jobs.
const workerLife = time.Second

// workers runs jobs concurrently, on goroutines that it reuses for a short while. Starting one and growing its
// stack would be a twentieth of the work of a put. Only one goroutine may call its methods.
type workers struct {
	jobs    chan func()
	running sync.WaitGroup
	// life ends when the goroutines that were started last are to end, once they are idle.
	life   context.Context //nolint:containedctx // It is their lifetime.
	retire context.CancelFunc
}

func newWorkers() *workers {
	w := &workers{jobs: make(chan func())}
	w.renew()
	return w
}

func (w *workers) renew() { w.life, w.retire = context.WithTimeout(context.Background(), workerLife) }

// run starts a job at once, on an idle goroutine or else a new one.
func (w *workers) run(job func()) {
	select {
	case w.jobs <- job:
	default:
		if w.life.Err() != nil {
			w.renew()
		}
		retired := w.life.Done()
		w.running.Go(func() { w.work(job, retired) })
	}
}

func (w *workers) work(job func(), retired <-chan struct{}) {
	GrowStack()
	for {
		job()
		select {
		case job = <-w.jobs:
		case <-retired:
			return
		}
	}
}

// wait returns once every job has ended. Run must not be called afterwards.
func (w *workers) wait() {
	w.retire()
	w.running.Wait()
}
