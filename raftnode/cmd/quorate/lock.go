package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"

	"github.com/spf13/cobra"

	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/lock"
	"github.com/quorate/quorate/raftnode/client"
)

// releaseTimeout is how long the command tries to release the lock. After that, the lock is
// released when its lease expires.
const releaseTimeout = 5 * time.Second

// lockOptions holds the flags of "quorate lock".
type lockOptions struct {
	*app
	ttl    time.Duration
	noWait bool
}

func (a *app) lockCommand() *cobra.Command {
	l := &lockOptions{app: a, ttl: 10 * time.Second}
	cmd := &cobra.Command{
		Use:   "lock NAME -- COMMAND...",
		Short: "Run a command while holding a lock",
		Long: `Wait for a lock, run a command with the fencing token in QUORATE_FENCE, and release
the lock. The exit code is the command's, and signals are forwarded to it. Whatever
it leaves running is killed first: on Linux all its descendants, and elsewhere its
process group. QUORATE_FENCE_KEY has the holder's key, so a "quorate machine
propose" that the command runs is refused once the lock has passed on.

If the lock may have been lost, the command gets SIGTERM, and then SIGKILL before
another process could hold it; the exit code is then 1. On Linux that holds even
if this process is stopped or killed.

--timeout limits the wait for the lock only if it is given explicitly, and never
limits the command. With --json, the command's output goes to standard error.`,
		Example: `  quorate lock backup -- ./backup.sh --full
  quorate lock --no-wait --ttl 30s nightly -- sh -c 'report --fence $QUORATE_FENCE'`,
		Args: func(cmd *cobra.Command, args []string) error {
			if cmd.ArgsLenAtDash() != 1 || len(args) < 2 || args[0] == "" {
				return fmt.Errorf("a name, two dashes and a command are needed; write: %s", cmd.UseLine())
			}
			return nil
		},
	}
	cmd.RunE = a.withClient(func(bounded context.Context, c *client.Client, args []string) error {
		// Check that the command exists before waiting for the lock.
		if _, err := exec.LookPath(args[1]); err != nil {
			return startFailure(err)
		}
		session, err := c.Leases().NewSession(bounded, l.ttl)
		if err != nil {
			return err
		}
		defer l.release(bounded, session)
		waiting := cmd.Context()
		if cmd.Flags().Changed("timeout") {
			waiting = bounded
		}
		acquire := (*lock.Mutex).Lock
		if l.noWait {
			acquire = (*lock.Mutex).TryLock
		}
		hold, err := acquire(lock.NewMutex(c.KV(), args[0]), waiting, session) //nolint:contextcheck // It is either bounded or the parent of bounded.
		if err != nil {
			// Return only the error's text. Otherwise an expired lease would match
			// lease.ErrNotFound, and the process would exit with 3, which means "not found".
			return errors.New(err.Error())
		}
		return l.runHolding(waiting, hold, session, args[1:]) //nolint:contextcheck // As above.
	})
	cmd.Flags().Var(parsed[time.Duration]{&l.ttl, parseTTL}, "ttl", "the `TTL` after which a holder that has died loses the lock (default 10s)")
	cmd.Flags().BoolVar(&l.noWait, "no-wait", false, "fail if the lock is held")
	return cmd
}

// release closes the session, which releases the lock or leaves its queue.
func (l *lockOptions) release(ctx context.Context, session *lease.Session) {
	// There is no point in trying past the deadline, since the lease is then about to expire.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), min(time.Until(session.Deadline()), releaseTimeout))
	defer cancel()
	live := session.State() == lease.Live
	if err := session.Close(ctx); err != nil && live {
		l.tell("quorate: the lock will pass on when its lease runs out")
	}
}

// runHolding runs a command under the lock. Cancelling ctx prevents the command from
// starting, but does not stop it once it runs.
func (l *lockOptions) runHolding(ctx context.Context, hold *lock.Hold, session *lease.Session, args []string) error {
	signals, stop := catchSignals()
	defer stop()
	// From here on, warnings leave out the details of each server. Only the state of the lock
	// matters.
	l.terse.Store(true)

	times := stopTimes{session.Deadline, l.ttl}
	awaitMargin(ctx, hold.Context(), session.Deadline, times.grace())
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if err := context.Cause(hold.Context()); err != nil {
		return fmt.Errorf("the lock came into doubt before the command began: %s", err.Error())
	}
	cmd := exec.Command(args[0], args[1:]...) //nolint:gosec // Running the caller's command is the purpose of lock.
	cmd.Env = append(os.Environ(), fmt.Sprint("QUORATE_FENCE=", hold.Fence().Token), "QUORATE_FENCE_KEY="+hold.Fence().Key)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = l.stdin, l.stdout, l.stderr
	if l.json { // Standard output is then for JSON alone.
		cmd.Stdout = l.stderr
	}
	child, err := startChild(ctx, cmd, times, func(text string) { l.tell("quorate: " + text) })
	if err != nil {
		return err
	}

	doubt := awaitDoubt(child, signals, hold, times)
	if doubt == nil {
		return child.err
	}
	child.stop(min(times.grace(), times.untilKill()))
	return stoppedBecause(doubt)
}

// stoppedBecause returns the error for a command that was stopped because the lock may have been
// lost. doubt is the reason. It is included as text and not wrapped, so that it cannot affect the
// exit code.
func stoppedBecause(doubt error) error {
	return fmt.Errorf("the command was stopped, because the lock is in doubt: %s", doubt.Error())
}

// awaitMargin waits until more than grace is left before the deadline, or either context
// ends. A command that started with less time left would be stopped at once.
func awaitMargin(ctx, held context.Context, deadline func() time.Time, grace time.Duration) {
	for time.Until(deadline()) <= grace {
		select {
		case <-time.After(grace / 20):
		case <-held.Done():
			return
		case <-ctx.Done():
			return
		}
	}
}

var errUnrenewed = errors.New("its lease is about to run out, and no renewal has been acknowledged")

// awaitDoubt forwards signals to the child until the child exits or the lock may have been lost. It
// returns nil if the lock was held for all of the child's life, and otherwise the reason why it may
// not have been.
func awaitDoubt(c *child, signals <-chan os.Signal, hold *lock.Hold, times stopTimes) error {
	for {
		left := times.untilTerminate()
		if left <= 0 {
			return errUnrenewed
		}
		select {
		case s := <-signals:
			c.forward(s)
		case <-time.After(min(left, times.pollInterval())):
			c.reschedule()
		case <-hold.Context().Done():
			return context.Cause(hold.Context())
		case <-c.done:
			return context.Cause(hold.Context())
		}
	}
}
