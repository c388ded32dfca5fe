package kubernetes_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/quorate/quorate/internal/servetest"
)

// This file tests the other direction: Kubernetes on quorate, which takes the place of etcd.

const stored = "/api/v1/namespaces/stored/"

func TestAPIServerKeepsItsObjectsInQuorate(t *testing.T) {
	p := newControlPlane(t)
	c := servetest.Found(t, p.quorate, "a", "b", "c")
	c.Start("d")
	// Config maps go through the watch cache. For secrets, each page and each watch is a request to quorate.
	p.startAPIServer(t, "--etcd-servers=http://"+strings.Join(c.Endpoints("a", "b", "c", "d"), ",http://"), "--watch-cache-sizes=secrets#0", "--event-ttl=5s")
	p.post(t, "/api/v1/namespaces", `{"metadata": {"name": "stored"}}`)

	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	var (
		writing  sync.WaitGroup
		stopping atomic.Bool
	)
	defer writing.Wait()
	defer cancel()
	events, writers := p.watch(ctx, t, "events"), []*writer{{plane: p, resource: "configmaps"}, {plane: p, resource: "secrets"}}
	for _, w := range writers {
		w.watch = p.watch(ctx, t, w.resource)
		writing.Go(func() {
			for !stopping.Load() && ctx.Err() == nil {
				w.round(ctx, t)
			}
		})
	}
	proceed := func(event string) {
		p.post(t, stored+"events", fmt.Sprintf(`{"metadata": {"name": %q}, "involvedObject": {"namespace": "stored"}}`, event))
		for _, w := range writers {
			goal := w.rounds.Load() + 20
			eventually(t, "writes go on", func() error { return unless(w.rounds.Load() >= goal, "%s are stuck", w.resource) })
		}
	}

	proceed("founded")
	replaced := c.Leader()
	c.Run("replace", replaced, "d")
	proceed("replaced")
	c.Stop(replaced)
	proceed("stopped")
	c.Kill(c.Leader())
	for _, w := range writers { // The event that follows is not sent twice, so it waits for a leader.
		goal := w.rounds.Load() + 2
		eventually(t, "writes resume", func() error { return unless(w.rounds.Load() >= goal, "%s are stuck", w.resource) })
	}
	proceed("killed")
	stopping.Store(true)
	writing.Wait()

	for _, w := range writers {
		for i, want := range w.changes {
			if got := w.watch.next(t); got != want {
				t.Fatalf("change %d of the %s is %q, want %q", i, w.resource, got, want)
			}
		}
		if got := p.page(t, w.resource); !slices.Equal(got, w.kept) {
			t.Errorf("the %s are %q, want %q", w.resource, got, w.kept)
		}
		t.Logf("%s: %d changes, of which %d were sent again", w.resource, len(w.changes), w.repeats)
	}
	p.wantConsistentReadsFromTheCache(t)
	for expired := 0; expired < 4; {
		if strings.HasPrefix(events.next(t), "DELETED") {
			expired++
		}
	}
	if left := p.page(t, "events"); len(left) > 0 {
		t.Errorf("the events %q have not expired", left)
	}
}

func (p *controlPlane) post(t *testing.T, path, body string) {
	t.Helper()
	_, err := p.call(t.Context(), http.MethodPost, path, body)
	check(t, err)
}

// writer changes the objects of one resource, one request at a time.
type writer struct {
	plane    *controlPlane
	resource string
	watch    *watch
	rounds   atomic.Int64
	// changes has each acknowledged change as a watch must report it, and kept the objects that must exist.
	changes, kept []string
	repeats       int
}

// round creates an object and changes it. It deletes one in three.
func (w *writer) round(ctx context.Context, t *testing.T) {
	n := w.rounds.Load()
	name := fmt.Sprintf("o%06d", n)
	w.change(ctx, t, "ADDED "+name, http.MethodPost, "", fmt.Sprintf(`{"metadata": {"name": %q}}`, name), "409 Conflict")
	w.change(ctx, t, "MODIFIED "+name, http.MethodPatch, "/"+name, `{"data": {"k": "dmFsdWUK"}}`, "")
	if n%3 == 0 {
		w.change(ctx, t, "DELETED "+name, http.MethodDelete, "/"+name, "", "404 Not Found")
	} else {
		w.kept = append(w.kept, name)
	}
	w.rounds.Add(1)
}

// change sends a request until it has had its effect. After a server's error, the status done also says that it has.
func (w *writer) change(ctx context.Context, t *testing.T, change, method, path, body, done string) {
	for again := false; ctx.Err() == nil; again = true {
		_, err := w.plane.call(ctx, method, stored+w.resource+path, body)
		if err == nil || again && done != "" && strings.Contains(err.Error(), done) {
			break
		}
		if !regexp.MustCompile(`: 50\d `).MatchString(err.Error()) {
			t.Error(err)
			break
		}
		w.repeats++
	}
	w.changes = append(w.changes, change)
}

// metadata is that of an object or a list.
type metadata struct{ Name, ResourceVersion, Continue string }

type list struct {
	Metadata metadata
	Items    []struct{ Metadata metadata }
}

func (p *controlPlane) list(t *testing.T, query string) (l list) {
	t.Helper()
	body, err := p.call(t.Context(), http.MethodGet, stored+query, "")
	check(t, err)
	check(t, json.Unmarshal(body, &l))
	return l
}

// page returns the names of a resource's objects, which it reads a few at a time. An object that is created
// meanwhile must not be among them.
func (p *controlPlane) page(t *testing.T, resource string) (names []string) {
	t.Helper()
	const limit = 7
	for token := ""; ; {
		l := p.list(t, fmt.Sprintf("%s?limit=%d&continue=%s", resource, limit, url.QueryEscape(token)))
		for _, item := range l.Items {
			names = append(names, item.Metadata.Name)
		}
		if token = l.Metadata.Continue; len(l.Items) > limit {
			t.Fatalf("a page of %s has %d", resource, len(l.Items))
		} else if token == "" {
			return names
		}
		p.post(t, stored+resource, `{"metadata": {"generateName": "too-late-"}}`)
	}
}

// watch is one request that must last for the whole test.
type watch struct {
	events  *json.Decoder
	version int64
}

func (p *controlPlane) watch(ctx context.Context, t *testing.T, resource string) *watch {
	body, err := p.send(ctx, http.MethodGet, stored+resource+"?watch=true&resourceVersion="+p.list(t, resource).Metadata.ResourceVersion, "")
	check(t, err)
	t.Cleanup(func() { _ = body.Close() })
	return &watch{events: json.NewDecoder(body)}
}

// next returns the next change's type and name.
func (w *watch) next(t *testing.T) string {
	t.Helper()
	var event struct {
		Type   string
		Object struct {
			Metadata metadata
			Message  string
		}
	}
	check(t, w.events.Decode(&event))
	version, err := strconv.ParseInt(event.Object.Metadata.ResourceVersion, 10, 64)
	if err != nil || version <= w.version {
		t.Fatalf("after version %d, the watch has %+v", w.version, event)
	}
	w.version = version
	return event.Type + " " + event.Object.Metadata.Name
}

// wantConsistentReadsFromTheCache lists config maps after writes of something else. The cache can then learn that
// it is up to date only by asking for its watch's progress. If that fails, the API server reads the storage instead.
func (p *controlPlane) wantConsistentReadsFromTheCache(t *testing.T) {
	const reads = 5
	counter := regexp.MustCompile(`apiserver_watch_cache_consistent_read_total\{fallback="false",[^}]*resource="configmaps",success="true"\} (\d+)`)
	served := func() (n int) {
		metrics, err := p.call(t.Context(), http.MethodGet, "/metrics", "")
		if check(t, err); counter.Match(metrics) {
			n, _ = strconv.Atoi(string(counter.FindSubmatch(metrics)[1]))
		}
		return n
	}
	before := served()
	for range reads {
		p.post(t, stored+"secrets", `{"metadata": {"generateName": "unrelated-"}}`)
		p.list(t, "configmaps")
	}
	if n := served() - before; n < reads {
		t.Errorf("the watch cache has served %d of %d consistent reads", n, reads)
	}
}
