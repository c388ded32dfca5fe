package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/raftnode/admin"
	"github.com/quorate/quorate/raftnode/client"
	"github.com/quorate/quorate/transport/auth"
)

// observeOptions holds the flags of the observe command.
type observeOptions struct {
	config     client.Config
	registered tags
	leave      bool
	site       httpServer
}

func (a *app) observeCommand() *cobra.Command {
	var (
		o      = observeOptions{config: client.Config{Tags: map[string]string{}, Build: version}, registered: tags{}}
		config = &o.config
		level  slog.Level
	)
	cmd := &cobra.Command{
		Use:   "observe --name NAME",
		Short: "Run an observer: a member with no log and no vote",
		Long: `Run an observer until SIGTERM or SIGINT, logging to standard error.

It is up for as long as it renews its lease, and comes back by itself after any
outage. Stopping it leaves the lease to run out, so a restart within the TTL goes
unnoticed. A restart deletes the keys that it no longer registers. After a crash,
the next process first waits until the last one's TTL is up. It exits with 4 if it
is removed, and with 1 if its name is a server's, or that of another process that
is answering.`,
		Example: "  quorate observe --seeds app:7400 --name web-7 --register svc/web/web-7=10.0.0.7:80",
		Args:    takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if strings.TrimSpace(config.Name) == "" {
				return usagef("an observer needs a --name")
			}
			if err := a.applyGlobalFlags(cmd, config); err != nil {
				return err
			}
			log, queue := a.logger(level)
			defer queue.Flush()
			config.Logger = log.With("observer", config.Name)
			return o.run(cmd.Context())
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&config.Name, "name", "", "the member's `NAME` (required)")
	flags.StringVar(&config.Dir, "dir", "", "remember the cluster's servers and the member's UUID in `DIR`")
	flags.StringVar(&config.ID, "id", "", "the member's `UUID` (default: derived from the cluster's name and its own)")
	flags.StringVar(&config.Zone, "zone", "", "the `ZONE` to show with the member")
	flags.Var(tags(config.Tags), "tag", "a `KEY=VALUE` to show with the member; may be repeated")
	flags.Var(o.registered, "register", "a `KEY=VALUE` to hold on the observer's lease; may be repeated")
	flags.DurationVar(&config.TTL, "ttl", 10*time.Second, "how long the observer may go without a renewal before it is marked down")
	flags.DurationVar(&config.PruneAfter, "prune-after", time.Hour, "how long it stays in the roster once it is down")
	flags.BoolVar(&config.FreshLease, "fresh-lease", false, "end the last process's lease and its keys, rather than resume it")
	flags.BoolVar(&o.leave, "leave", false, "on SIGTERM or SIGINT, leave the roster and end the lease")
	flags.BoolVar(&config.SeedsOnly, "seeds-only", false, "dial only the seeds, as behind a load balancer")
	flags.BoolVar(&config.FollowNewCluster, "follow-new-cluster", false, "move to a new cluster of the same name, if its own stays down")
	o.site.addFlag(flags)
	flags.TextVar(&level, "log-level", slog.LevelInfo, "log from this `LEVEL` up: debug, info, warn or error")
	return cmd
}

// run runs the observer. It returns nil when ctx ends, and an error if the cluster refuses
// the observer.
func (o *observeOptions) run(ctx context.Context) error {
	if err := o.site.listen(ctx); err != nil {
		return err
	}
	defer o.site.close()
	c, err := client.Connect(context.WithoutCancel(ctx), o.config)
	if errors.Is(err, client.ErrInvalid) {
		return usageError{err}
	}
	if err != nil {
		return err
	}
	defer c.Close()
	o.config.Logger.Info("started")
	o.site.serve(admin.NewObserverHandler(c), o.config.TLS, o.config.Logger)
	if err := o.keepRegistered(ctx, c); ctx.Err() == nil {
		return err
	}
	if o.leave {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
		defer cancel()
		if err := c.Leave(ctx); err != nil {
			o.config.Logger.Warn("its lease is left to run out", "reason", err.Error())
		}
	}
	return nil
}

// keepRegistered attaches the --register keys to the observer's lease, and again to each new
// lease. It returns when ctx ends or an error cannot be retried.
func (o *observeOptions) keepRegistered(ctx context.Context, c *client.Client) error {
	for {
		session, err := c.Session(ctx)
		if err != nil {
			return err
		}
		switch err := o.register(ctx, c, session); {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case errors.Is(err, client.ErrOutcomeUnknown), errors.Is(err, client.ErrNewEpoch):
			continue // The write was interrupted by a long outage, or by a move to a new cluster.
		case err != nil && !errors.Is(err, lease.ErrNotFound) && session.Err() == nil && c.Err() == nil:
			return fmt.Errorf("--register: %w", err)
		}
		select {
		case <-session.Done():
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (o *observeOptions) register(ctx context.Context, c *client.Client, session *lease.Session) error {
	for _, key := range slices.Sorted(maps.Keys(o.registered)) {
		if _, err := c.KV().Put(ctx, key, []byte(o.registered[key]), kv.WithLease(session.ID())); err != nil {
			return err
		}
		o.config.Logger.Info("registered", "key", key)
	}
	return o.unregisterInherited(ctx, c)
}

// unregisterInherited deletes the keys that an earlier process registered on the lease,
// and this one has not.
func (o *observeOptions) unregisterInherited(ctx context.Context, c *client.Client) error {
	inherited, err := c.InheritedKeys(ctx)
	if errors.Is(err, auth.ErrDenied) {
		// Only a server of protocol 1 denies this listing. It asks its Authorize hook whether the
		// caller may read all keys, where a later server asks about each key on the lease.
		o.config.Logger.Warn("any keys that are no longer registered stay until the next restart", "reason", err.Error())
		return nil
	}
	if err != nil {
		return err
	}
	for _, e := range inherited {
		switch _, err := c.KV().Delete(ctx, e.Key, kv.IfRevision(e.Revision)); {
		case err == nil:
			o.config.Logger.Info("unregistered", "key", e.Key)
		case !errors.Is(err, kv.ErrConflict):
			return err
		}
	}
	return nil
}
