package client

import (
	"context"
	"fmt"

	"github.com/quorate/quorate/internal/spool"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/lease/kv/kvsvc"
	"github.com/quorate/quorate/lease/leasesvc"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/membership/membersvc"
)

// Client is a connection to a cluster. It is safe for concurrent use, and one
// is enough for a process.
type Client struct {
	tracker *tracker
	conn    *remote
	members *membership.Manager
	leases  *lease.Manager
	kv      *kv.Manager
	// observer is nil for a client without a name.
	observer *observer
	// logQueue holds the lines that are on their way to the program's Logger.
	logQueue *spool.Queue
}

// Connect returns a client that looks for a server in the background. It does not wait for one, so
// it succeeds while the cluster is down. The client outlives ctx. The error for a bad Config
// matches [ErrInvalid], and lists every problem.
//
// With a Name, the client is an observer, and also joins in the background. [Client.Ready] waits
// for that, and reports a refusal.
func Connect(ctx context.Context, config Config) (*Client, error) {
	config, err := config.checked()
	if err != nil {
		return nil, err
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	var logQueue *spool.Queue
	config.Logger, logQueue = spool.Logger(config.Logger)
	memory, err := loadSaved(config)
	if err != nil {
		return nil, err
	}
	t := startTracker(context.WithoutCancel(ctx), config, memory)
	conn := &remote{tracker: t}
	c := &Client{logQueue: logQueue, tracker: t, conn: conn, members: membersvc.NewManager(conn), leases: leasesvc.NewManager(conn), kv: kvsvc.NewManager(conn)}
	if config.Name != "" {
		startObserver(c, config.claim(), memory.GetId())
	}
	return c, nil
}

// Members returns the manager of the cluster's membership.
func (c *Client) Members() *membership.Manager { return c.members }

// Leases returns the manager of the cluster's leases.
func (c *Client) Leases() *lease.Manager { return c.leases }

// KV returns the manager of the cluster's keys.
func (c *Client) KV() *kv.Manager { return c.kv }

// Close drops the client's connections, and fails the calls in flight and all later ones with
// [ErrClosed]. It revokes no lease, and may be called more than once. It waits at most five
// seconds for Config.Logger to take the last lines.
//
// An observer is listed as up until its lease expires, so that a restarted process can resume the
// lease without a visible change. Use [Client.Leave] for an observer that is not coming back. After
// Close another process can take over the observer's name and lease at once, so first stop any work
// that relies on the session.
func (c *Client) Close() error {
	if c.observer != nil {
		c.observer.release()
	}
	c.tracker.close()
	c.logQueue.Flush()
	return nil
}

// Ready waits until the client is connected to a server that has a leader. For an observer, it
// also waits until it has joined and its session is live. If ctx ends first, the error says what
// the client is waiting for. If the client has stopped, the error is [Client.Err].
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
