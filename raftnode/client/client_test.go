package client

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/uuid"

	"github.com/quorate/quorate/internal/rsm"
)

func TestBadConfigListsEveryFault(t *testing.T) {
	for _, c := range []struct {
		config Config
		words  []string
	}{
		{Config{}, []string{"no seeds"}},
		{
			Config{Seeds: []string{"http://localhost:1/", "0.0.0.0"}, Caller: "a\nb"},
			[]string{"such as localhost:1", "wildcard", `the caller "a\nb"`},
		},
	} {
		_, err := Connect(t.Context(), c.config)
		requireWords(t, err, c.words...)
		if !errors.Is(err, ErrInvalid) {
			t.Errorf("%v does not match ErrInvalid", err)
		}
	}
}

func TestSeedsThatAllNeedInsecureAreRefusedAtOnce(t *testing.T) {
	_, err := Config{Seeds: []string{"192.0.2.1"}}.checked()
	requireWords(t, err, "Insecure")
	for _, config := range []Config{{Seeds: []string{"192.0.2.1"}, Insecure: true}, {Seeds: []string{"192.0.2.1", "::1"}}} {
		if _, err := config.checked(); err != nil {
			t.Error(err)
		}
	}
}

func TestStatusIsOfTheEarliestSeedThatAnswers(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.hang()
		w.serve("foreign", of(cluster("test", 2, 1)))
		waiting := w.serve("waiting", unfit(errWaiting), of(nil))
		fit := w.serve("fit")
		c, _ := w.connect(Config{Cluster: "prod"}, "down", "hung", "foreign", "waiting", "fit")
		ask := func() (NodeStatus, error) { return c.NodeStatus(w.within(statusHeadStart + time.Millisecond)) }

		if s, err := ask(); err != nil || s.Name != "waiting" || s.ClusterID != uuid.Nil {
			t.Errorf("%+v, %v", s, err)
		}
		waiting.kill()
		if s, err := ask(); err != nil || s.Name != "fit" || s.ClusterID.String() != "01010101-0101-0101-0101-010101010101" || s.Epoch != 1 {
			t.Errorf("%+v, %v", s, err)
		}
		fit.kill()
		_, err := ask()
		requireWords(t, err, "fit:7400 (connection refused)", "hung:7400 (it does not answer)", "foreign:7400 (it belongs")
	})
}

// The bubble also fails this test if a goroutine outlives the client.
func TestCloseEndsEveryCall(t *testing.T) {
	for _, seed := range []string{"stuck", "hung", "hung.dns"} {
		t.Run(seed, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				w.serve("stuck", stuck)
				w.hang()
				c, conn := w.connect(Config{}, seed)
				calls := []func() error{
					func() error { _, err := c.KV().Put(t.Context(), "k", nil); return err },
					func() error { _, err := c.Leases().Lookup(t.Context(), 1); return err },
					func() error { _, err := c.Members().List(t.Context()); return err },
					func() error { return conn.Transfer(t.Context(), 1) },
					func() error { return watchUntil(t.Context(), conn, "nobody", nil) },
				}
				if seed != "stuck" {
					calls = append(calls, func() error { _, err := c.NodeStatus(t.Context()); return err })
				}
				errs := make(chan error)
				for _, call := range calls {
					go func() { errs <- call() }()
				}
				synctest.Wait()
				began := time.Now()
				if err := errors.Join(c.Close(), c.Close()); err != nil {
					t.Error(err)
				}
				for _, call := range calls {
					if during, after := <-errs, call(); !errors.Is(during, ErrClosed) || !errors.Is(after, ErrClosed) {
						t.Errorf("during Close: %v; after: %v", during, after)
					}
				}
				_, err := conn.Propose(t.Context(), rsm.Command{})
				requireVerdict(t, err, ErrNotApplied)
				if took := time.Since(began); took > 0 {
					t.Errorf("closing took %v of fake time", took)
				}
			})
		})
	}
}
