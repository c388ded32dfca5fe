//go:build unix

package main

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/quorate/quorate/raftnode/client"
)

func TestLeakedConnectionsTakeNoDescriptorFromStorageOrPeers(t *testing.T) {
	t.Parallel()
	c, page := newCluster(t), freeAddress(t)
	c.founders, c.launchers["a"] = []string{"a"}, []string{"sh", "-c", `ulimit -n 256 && exec "$0" "$@"`}
	a := c.serve("a", "--http", page)
	connect := func() *client.Client {
		cl, err := client.Connect(t.Context(), client.Config{Seeds: []string{c.seeds("a")}, SeedsOnly: true})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = cl.Close() })
		return cl
	}
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	early := connect()
	if err := early.Ready(ctx); err != nil {
		t.Fatal(err)
	}
	var leaked []net.Conn
	for range 150 {
		for _, address := range []string{c.seeds("a"), page} {
			silent, err := net.Dial("tcp", address)
			if err != nil {
				t.Fatal(err)
			}
			defer silent.Close()
			leaked = append(leaked, silent)
		}
	}
	a.says("turning clients away", "limit of 256 open files")

	late := connect()
	eventually(t, "a client to be told the limit", func() bool {
		ctx, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
		defer cancel()
		err := late.Ready(ctx)
		return errors.Is(err, client.ErrOverloaded) && strings.Contains(err.Error(), "limit of 256 open files")
	})

	// A newcomer needs connections in both directions, and a snapshot.
	c.serve("b")
	op, err := early.Members().Add(ctx, "b")
	if err == nil {
		err = op.Wait(ctx)
	}
	for i := 0; i < 6 && err == nil; i++ { // This much makes pebble open new files.
		_, err = early.KV().Put(ctx, "k", make([]byte, 1<<20))
	}
	if err != nil {
		t.Fatal(err)
	}
	eventually(t, "the status to name the limit", func() bool {
		for range 8 { // These take the descriptors of any files that have been closed since.
			if silent, err := net.Dial("tcp", page); err == nil {
				t.Cleanup(func() { _ = silent.Close() })
				leaked = append(leaked, silent)
			}
		}
		s := c.status("a")
		return strings.Contains(s.Warning, "limit of 256 open files") && strings.Contains(s.Verdict, "turns new clients away")
	})
	probe, err := http.Get("http://" + page + "/readyz")
	if err != nil {
		t.Fatal(err)
	}
	defer probe.Body.Close()
	if body, _ := io.ReadAll(probe.Body); len(body) == 0 {
		t.Fatalf("the probe got %s, with no body", probe.Status)
	}

	for _, conn := range leaked {
		_ = conn.Close()
	}
	eventually(t, "the warning to end", func() bool { return c.status("a").Warning == "" })
}
