package transport

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/quorate/quorate/internal/bubble"
)

func TestWorkersRunJobsConcurrentlyAndEndWhenIdle(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		w := newWorkers()
		defer w.wait()
		for range 2 {
			began, arrived := time.Now(), make(chan struct{})
			for range 10 {
				w.run(func() {
					time.Sleep(workerLife / 10)
					arrived <- struct{}{}
				})
			}
			for range 10 {
				<-arrived
			}
			if took := time.Since(began); took != workerLife/10 {
				t.Fatalf("the jobs took %v", took)
			}
			synctest.Wait()
			select {
			case w.jobs <- func() {}:
			default:
				t.Fatal("no goroutine is kept for the next job")
			}
			w.running.Wait()
			if took := time.Since(began); took != workerLife {
				t.Fatalf("the goroutines ended after %v", took)
			}
		}
	})
}
