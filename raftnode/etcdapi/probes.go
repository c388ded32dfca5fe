package etcdapi

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/status"

	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/raftnode"
)

// probeCheck is one of the checks of /livez or /readyz, under etcd's name for it.
type probeCheck struct {
	name string
	run  func(context.Context) error
}

// handleProbes adds /version and the health checks. Like the probes of package admin, they answer whoever
// can connect, and name no member or key.
func (s *server) handleProbes(mux *http.ServeMux) {
	mux.HandleFunc("GET /version", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"etcdserver":%q,"etcdcluster":%q,"storage":%[2]q}`, etcdVersion, etcdClusterVersion)
	})
	mux.HandleFunc("GET /health", s.serveHealth)

	for path, checks := range map[string][]probeCheck{
		"/livez": {{"serializable_read", s.checkAlive}},
		"/readyz": {
			{"data_corruption", s.checkIntact},
			{"serializable_read", func(ctx context.Context) error { return s.checkRead(ctx, kv.Stale()) }},
			{"linearizable_read", func(ctx context.Context) error { return s.checkRead(ctx) }},
			{"non_learner", s.checkNotLearner},
		},
	} {
		mux.Handle("GET "+path, probe(checks...))
		for _, check := range checks {
			mux.Handle("GET "+path+"/"+check.name, probe(check))
		}
	}
}

// serveHealth ignores the option exclude, which names alarms.
func (s *server) serveHealth(w http.ResponseWriter, r *http.Request) {
	var err error
	switch c := s.front.Condition(); {
	case r.URL.Query().Get("serializable") == "true":
		err = s.checkRead(r.Context(), kv.Stale())
	case c.Serving && !c.HasLeader:
		writeHealth(w, "RAFT NO LEADER")
		return
	default:
		err = s.checkRead(r.Context())
	}
	if err != nil {
		writeHealth(w, "RANGE ERROR:"+status.Convert(err).Message())
		return
	}
	writeHealth(w, "")
}

// writeHealth reports that the node is healthy, unless there is a reason why not.
func writeHealth(w http.ResponseWriter, reason string) {
	body, _ := json.Marshal(map[string]string{"health": fmt.Sprint(reason == ""), "reason": reason})
	if reason != "" {
		http.Error(w, string(body), http.StatusServiceUnavailable)
		return
	}
	_, _ = w.Write(body)
}

// probe runs the checks that a request does not exclude. It lists them if one fails, or if the request is verbose.
func probe(checks ...probeCheck) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var report strings.Builder
		query, failed := r.URL.Query(), false
		for _, check := range checks {
			if slices.Contains(query["exclude"], check.name) {
				continue
			}
			if err := check.run(r.Context()); err != nil {
				failed = true
				fmt.Fprintf(&report, "[-]%s failed: %s\n", check.name, status.Convert(err).Message())
			} else {
				fmt.Fprintf(&report, "[+]%s ok\n", check.name)
			}
		}
		if failed {
			http.Error(w, report.String(), http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		if query.Has("verbose") {
			fmt.Fprint(w, report.String())
		}
		fmt.Fprintln(w, "ok")
	}
}

// checkRead returns the error that a client's read would get.
func (s *server) checkRead(ctx context.Context, options ...kv.ReadOption) error {
	if s.grpc.Load() == nil {
		return errNotServing
	}
	ctx, cancel := context.WithTimeout(ctx, s.requestTimeout())
	defer cancel()
	_, err := s.node.KV().History(ctx, options...)
	return etcdError(err)
}

// checkAlive passes a node that is waiting to join, or has been removed: a restart would help neither.
func (s *server) checkAlive(ctx context.Context) error {
	if s.grpc.Load() == nil {
		return nil
	}
	return s.checkRead(ctx, kv.Stale())
}

func (s *server) checkIntact(ctx context.Context) error {
	if err := s.checkRead(ctx, kv.Stale()); errors.Is(err, rpctypes.ErrGRPCCorrupt) {
		return err
	}
	return nil
}

func (s *server) checkNotLearner(context.Context) error {
	if s.node.Status().State == raftnode.Learner {
		return errors.New("not supported for learner")
	}
	return nil
}
