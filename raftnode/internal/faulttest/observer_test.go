package faulttest

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode/client"
)

// connect starts the client, which in some schedules is an observer.
func (w *world) connect() {
	c := w.cluster.Client(clientHost, func(c *client.Config) {
		if c.Logger = w.logger(clientHost); w.schedule.observerTTL > 0 {
			c.Name, c.TTL = pick(w.random, clientHost, strings.ToUpper(clientHost)), w.schedule.observerTTL
			c.FreshLease = w.random.IntN(4) == 0
		}
	})
	w.client.Store(c)
}

func (w *world) reconnect() {
	w.inspectClient()
	w.cluster.KillObserver(clientHost)
	w.connect()
}

// inspectClient checks that nothing that the servers said has stopped the client.
func (w *world) inspectClient() {
	if err := w.client.Load().Err(); err != nil {
		w.violation("the client stopped: %v", err)
	}
}

// awaitObserver checks that the observer comes back by itself, and is one member.
func (w *world) awaitObserver() {
	c := w.client.Load()
	w.await("the observer to be up", func(ctx context.Context) bool {
		if w.inspectClient(); c.Ready(ctx) != nil {
			return false
		}
		session, sessionErr := c.Session(ctx)
		roster, rosterErr := c.Members().List(ctx)
		return sessionErr == nil && rosterErr == nil && roster.Observers == 1 &&
			slices.ContainsFunc(roster.Members, func(m membership.Member) bool {
				return m.Role == membership.Observer && m.Healthy && m.ID == c.Status().ID && m.Lease == session.ID()
			})
	})
	ctx, cancel := context.WithTimeout(w.open, time.Minute)
	defer cancel()
	if err := c.Leave(ctx); err != nil {
		w.violation("with all mended, the observer could not leave: %v", err)
	}
}
