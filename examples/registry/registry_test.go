package main

import (
	"context"
	"errors"
	"sync"
	"testing"

	"github.com/quorate/quorate/raftnode/client"
	"github.com/quorate/quorate/raftnode/raftnodetest"
)

func TestAgentThatRestartsForAnotherServiceLeavesTheFirst(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		c.Found("a")
		for _, service := range []string{"web", "db"} {
			agent := c.Observer("agent")
			var running sync.WaitGroup
			running.Go(func() {
				if err := advertise(context.Background(), agent, service, "10.0.0.7:80"); !errors.Is(err, client.ErrClosed) {
					t.Error(err)
				}
			})
			c.Eventually("the agent to be listed only under "+service, func() bool {
				entries, err := c.Node("a").KV().List(t.Context(), "services/")
				return err == nil && len(entries) == 1 && entries[0].Key == prefix(service)+agent.Status().ID.String()
			})
			_ = agent.Close()
			running.Wait()
		}
	})
}
