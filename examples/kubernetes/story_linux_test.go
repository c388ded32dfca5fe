package kubernetes_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode/client"
	"github.com/quorate/quorate/transport/auth"
)

// application writes without a pause until it is stopped.
type application struct {
	*client.Client
	stop func() (written int)
}

func (s *statefulSet) startApplication() application {
	creds, err := auth.Load(filepath.Join(s.root, "certs", "client"))
	check(s.t, err)
	c, err := client.Connect(s.t.Context(), client.Config{Seeds: s.addresses(), TLS: creds})
	check(s.t, err)
	stopping, count := make(chan struct{}), make(chan int)
	go func() {
		for n := 1; ; n++ {
			ctx, cancel := context.WithTimeout(s.t.Context(), patience)
			_, err := c.KV().Put(ctx, fmt.Sprint("k/", n), nil)
			if cancel(); err != nil && s.t.Context().Err() == nil {
				s.t.Errorf("a write failed: %v", err)
			}
			select {
			case <-stopping:
				count <- n
				return
			case <-time.After(10 * time.Millisecond):
			}
		}
	}()
	stop := sync.OnceValue(func() int { close(stopping); return <-count })
	s.t.Cleanup(func() { stop(); _ = c.Close() })
	return application{c, stop}
}

// settle waits until every pod is ready, and the pods, at their present addresses,
// are the voters and the only members. It returns their UUIDs.
func (s *statefulSet) settle(app application) (ids string) {
	s.t.Helper()
	s.await(s.container.Readiness, s.pods...)
	for deadline := time.Now().Add(patience); ; time.Sleep(20 * time.Millisecond) {
		ctx, cancel := context.WithDeadline(s.t.Context(), deadline)
		roster, err := app.Members().List(ctx)
		cancel()
		check(s.t, err)
		if !roster.Joint && slices.EqualFunc(roster.Members, s.pods, func(m membership.Member, p *pod) bool {
			return m.Name == p.name && m.Role == membership.Voter && m.Address == p.ip+":7400" && !m.ChangingDisk
		}) {
			for _, m := range roster.Members {
				ids += m.ID.String() + " "
			}
			return ids
		}
	}
}

func (s *statefulSet) setVoters(pods []*pod) {
	s.t.Helper()
	var names []string
	for _, p := range pods {
		names = append(names, p.name)
	}
	s.exec("set", "--voters", strings.Join(names, ","))
}

func TestOneConfigurationServesEveryPodThroughItsLife(t *testing.T) {
	t.Log("first start")
	s := apply(t)
	app := s.startApplication()
	founders := s.settle(app)
	var status struct {
		ClusterID string `json:"cluster_id"`
	}
	check(t, json.Unmarshal(s.exec("status"), &status))
	s.configMap["cluster-id"] = status.ClusterID

	t.Log("3 → 5 → 3")
	s.scale(5)
	s.await(s.container.Liveness, s.pods...)
	if s.passes(s.pods[3], s.container.Readiness) {
		t.Fatal("a pod is ready before it has been added")
	}
	s.setVoters(s.pods)
	s.settle(app)
	s.setVoters(s.pods[:3])
	s.await(s.container.Liveness, s.pods...)
	s.scale(3)
	s.settle(app)

	t.Log("a lost volume")
	s.pods[1].kill()
	check(t, os.RemoveAll(s.volume(s.pods[1])))
	s.recreate(1)
	s.settle(app)

	t.Log("a rolling restart")
	for n := range slices.Backward(s.pods) {
		s.terminate(n)
		s.recreate(n)
		s.await(s.container.Readiness, s.pods[n])
	}
	if ids := s.settle(app); ids != founders {
		t.Errorf("the members are %s, and began as %s", ids, founders)
	}
	written := app.stop()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	if entries, err := app.KV().List(ctx, "k/"); err != nil || len(entries) != written {
		t.Errorf("%d of %d writes are there: %v", len(entries), written, err)
	}
}
