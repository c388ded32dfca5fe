package client

import (
	"context"
	"fmt"
)

// Ready waits until the client follows a server that has a leader and, if it is an
// observer, has joined and its session is live. If ctx ends first, the error says
// what it is waiting for. If the client has stopped, the error is [Client.Err].
func (c *Client) Ready(ctx context.Context) error {
	for c.observer != nil {
		session, err := c.Session(ctx)
		if err != nil {
			return err
		}
		if _, err := session.AwaitLive(ctx); err == nil {
			break
		} else if ctx.Err() != nil {
			return c.stillWaiting(ctx)
		}
	}
	if _, served := c.tracker.pick(false); served {
		return nil
	}
	_, err := c.tracker.route(ctx, false)
	return err
}

func (c *Client) stillWaiting(ctx context.Context) error {
	return fmt.Errorf("the observer is still waiting for %s: %w", c.Status().WaitingFor, ended(ctx))
}

// Done returns a channel that is closed once the client has stopped: because it was
// closed, or because it is an observer that the cluster refuses. No outage stops it.
func (c *Client) Done() <-chan struct{} { return c.tracker.life.Done() }

// Err returns nil until Done is closed, and then an error that matches [ErrClosed],
// with which every call fails. For an observer that was refused it also matches
// [ErrRemoved], [ErrLimit] or membership.ErrNameTaken.
func (c *Client) Err() error { return context.Cause(c.tracker.life) }
