// Registry is service discovery on observers:
//
//	go run ./examples/registry
//
// Agents are observers, and each registers a web server on its lease. A consumer watches the
// list. One agent restarts, which the consumer never notices; one leaves; and one stops and
// stays away, until its lease expires and its address is deleted.
//
// Start reading at registry.go. This file only runs that sequence, on a cluster of one.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"sync"
	"time"

	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/client"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "registry:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer) (err error) {
	dir, err := os.MkdirTemp("", "quorate-example-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	node, err := raftnode.Start(ctx, raftnode.Config{Name: "server", Dir: dir})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, node.Close()) }()

	s := &story{out: out, seeds: []string{node.Status().Address}, lists: make(chan []string)}
	defer s.running.Wait()
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	return s.play(ctx)
}

type story struct {
	out     io.Writer
	seeds   []string
	lists   chan []string // What the consumer sees.
	running sync.WaitGroup
}

func (s *story) play(ctx context.Context) error {
	consumer, err := client.Connect(ctx, client.Config{Seeds: s.seeds})
	if err != nil {
		return err
	}
	defer consumer.Close()
	s.running.Go(func() {
		_ = discover(ctx, consumer.KV(), "web", func(addresses []string) {
			select {
			case s.lists <- addresses:
			case <-ctx.Done():
			}
		})
	})

	first, err := s.startAgent(ctx, "web-1", "10.0.0.1:80", time.Minute)
	if err != nil {
		return err
	}
	second, err := s.startAgent(ctx, "web-2", "10.0.0.2:80", time.Minute)
	if err != nil {
		return err
	}
	third, err := s.startAgent(ctx, "web-3", "10.0.0.3:80", 2*time.Second)
	if err != nil {
		return err
	}
	if err := s.await(ctx, "10.0.0.1:80", "10.0.0.2:80", "10.0.0.3:80"); err != nil {
		return err
	}

	fmt.Fprintln(s.out, "web-1 restarts as WEB-1, and web-2 leaves.")
	_ = first.Close()
	if _, err := s.startAgent(ctx, "WEB-1", "10.0.0.1:80", time.Minute); err != nil {
		return err
	}
	if err := errors.Join(second.Leave(ctx), s.await(ctx, "10.0.0.1:80", "10.0.0.3:80")); err != nil {
		return err
	}

	fmt.Fprintln(s.out, "web-3 stops, and its lease runs out.")
	if err := errors.Join(third.Close(), s.await(ctx, "10.0.0.1:80")); err != nil {
		return err
	}
	roster, err := consumer.Members().List(ctx)
	for _, m := range roster.Members {
		fmt.Fprintf(s.out, "%s: %v, healthy: %v\n", m.Name, m.Role, m.Healthy)
	}
	return err
}

// startAgent returns an agent that has joined, and runs until ctx ends.
func (s *story) startAgent(ctx context.Context, name, address string, ttl time.Duration) (*client.Client, error) {
	agent, err := client.Connect(ctx, client.Config{Seeds: s.seeds, Name: name, TTL: ttl})
	if err != nil {
		return nil, err
	}
	s.running.Go(func() {
		defer agent.Close()
		_ = advertise(ctx, agent, "web", address)
	})
	return agent, agent.Ready(ctx)
}

// await prints what the consumer sees, until that is want.
func (s *story) await(ctx context.Context, want ...string) error {
	for {
		select {
		case addresses := <-s.lists:
			fmt.Fprintln(s.out, "consumer: web is at", addresses)
			if slices.Equal(addresses, want) {
				return nil
			}
		case <-ctx.Done():
			return fmt.Errorf("the consumer has not seen %v: %w", want, ctx.Err())
		}
	}
}
