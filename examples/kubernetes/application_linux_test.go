package kubernetes_test

import (
	"context"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	"github.com/quorate/quorate/raftnode/client"
	"github.com/quorate/quorate/transport/auth"
)

// application is a client that writes a new key 20 times a second.
type application struct {
	*client.Client
	stop func()

	mu           sync.Mutex
	acknowledged []string
}

func (d *deployment) startApplication() {
	credentials, err := auth.Load(filepath.Join(d.certs, "operator"))
	check(d.t, err)
	connecting, cancel := context.WithTimeout(d.t.Context(), patience)
	defer cancel()
	c, err := client.Connect(connecting, client.Config{Seeds: []string{"quorate"}, TLS: credentials,
		LookupHost: func(context.Context, string) ([]string, error) { return d.addresses(), nil }})
	check(d.t, err)

	ctx, stop := context.WithCancel(d.t.Context())
	var writing sync.WaitGroup
	a := &application{Client: c, stop: func() { stop(); writing.Wait() }}
	writing.Go(func() {
		for ctx.Err() == nil {
			key := fmt.Sprint("k/", time.Now().UnixNano())
			if _, err := c.KV().Put(ctx, key, []byte(key)); err == nil {
				a.mu.Lock()
				a.acknowledged = append(a.acknowledged, key)
				a.mu.Unlock()
			}
			time.Sleep(50 * time.Millisecond)
		}
	})
	d.t.Cleanup(func() { a.stop(); _ = c.Close() })
	d.app = a
}

func (a *application) written() []string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.acknowledged
}

// awaitWrites waits until n more writes have been acknowledged, which takes at least 50 ms each.
func (d *deployment) awaitWrites(n int) {
	d.t.Helper()
	want := len(d.app.written()) + n
	eventually(d.t, "the cluster takes writes", func() error { return unless(len(d.app.written()) >= want, "%d are missing", want-len(d.app.written())) })
}

// checkWrites requires that every acknowledged write is there.
func (d *deployment) checkWrites() {
	d.t.Helper()
	d.awaitWrites(1)
	written, stored := d.app.written(), map[string]string{}
	ctx, cancel := context.WithTimeout(d.t.Context(), patience)
	defer cancel()
	entries, err := d.app.KV().List(ctx, "k/")
	check(d.t, err)
	for _, e := range entries {
		stored[e.Key] = string(e.Value)
	}
	for i, key := range written {
		if stored[key] != key {
			d.t.Fatalf("acknowledged write %d of %d is lost", i+1, len(written))
		}
	}
}
