package client

import (
	"context"
	"errors"
	"iter"
	"testing"
	"testing/synctest"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/internal/rsm"
)

func TestClientsOfAProcessShareABoundOnUnreadMessages(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		message, stalled := make([]byte, 512<<10), make(chan struct{})
		open := func(ctx context.Context) iter.Seq2[[]byte, error] {
			return func(yield func([]byte, error) bool) {
				if yield(nil, nil) {
					<-stalled
					yield(message, nil)
					<-ctx.Done()
				}
			}
		}
		const clients, each = 20, 40
		backlogs := make([]backlog, clients)
		var readers []func() ([]byte, error, bool)
		for i := range clients * each {
			next, stop := iter.Pull2(backlogs[i/each].receive(t.Context(), open))
			defer stop()
			_, _, _ = next()
			readers = append(readers, next)
		}
		close(stalled)
		synctest.Wait()

		kept := 0
		for _, next := range readers {
			if got, err, _ := next(); len(got) == len(message) {
				kept += len(got)
			} else if !errors.Is(err, rsm.ErrFellBehind) {
				t.Fatalf("a reader got %d bytes and %v", len(got), err)
			}
		}
		if kept == 0 || kept > maxProcessBacklog+clients*minBacklog {
			t.Fatalf("%d MiB were kept", kept>>20)
		}
	})
}
