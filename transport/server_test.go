package transport

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/quorate/quorate/internal/rsm"
)

func TestPanicInAHandlerFailsOnlyItsCall(t *testing.T) {
	onPipes(t, func(t *testing.T, p *pipes) {
		p.serve(serverAddress, stubHost{
			propose: func(context.Context, rsm.Command) error { panic("in a call") },
			query:   func(rsm.Query) ([]byte, error) { panic("in a stream") },
		}, Access{})
		conn := p.connect(nil)
		if _, err := conn.Propose(t.Context(), rsm.Command{}); !errors.Is(err, rsm.ErrOutcomeUnknown) {
			t.Errorf("the command gave %v", err)
		}
		if _, err := conn.Query(t.Context(), rsm.Query{}); err == nil || !strings.Contains(err.Error(), "in a stream") {
			t.Errorf("the query gave %v", err)
		}
		if _, err := conn.Status(t.Context(), ""); err != nil {
			t.Error(err)
		}
	})
}

func TestCloseDoesNotWaitForASilentConnection(t *testing.T) {
	onPipes(t, func(t *testing.T, p *pipes) {
		stop := p.serve(serverAddress, stubHost{}, Access{})
		silent, err := p.network(nil).Dial(t.Context(), serverAddress)
		if err != nil {
			t.Fatal(err)
		}
		defer silent.Close()
		synctest.Wait()
		began := time.Now()
		if stop(); time.Since(began) > 0 {
			t.Errorf("Close took %v", time.Since(began))
		}
	})
}

func TestConnNeverRedials(t *testing.T) {
	onPipes(t, func(t *testing.T, p *pipes) {
		stop := p.serve(serverAddress, stubHost{}, Access{})
		conn := p.connect(nil)
		if _, err := conn.Status(t.Context(), ""); err != nil {
			t.Fatal(err)
		}
		stop()
		p.serve(serverAddress, stubHost{}, Access{})
		time.Sleep(time.Minute)
		if _, err := conn.Status(t.Context(), ""); !errors.Is(err, rsm.ErrInterrupted) || p.dialCount() != 1 {
			t.Errorf("a call after the server's restart gave %v, with %d dials in all", err, p.dialCount())
		}
	})
}
