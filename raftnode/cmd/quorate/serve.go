package main

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/admin"
	"github.com/quorate/quorate/raftnode/statefulset"
)

// shutdownTimeout limits a graceful shutdown, so that it ends well before a service manager
// would kill the process.
const shutdownTimeout = 10 * time.Second

func (a *app) serveCommand() *cobra.Command {
	var (
		config    = raftnode.Config{Tags: map[string]string{}, Build: version}
		founders  list
		level     slog.Level
		memoryMiB uint32
		purge     bool
		set       string
		site      httpServer
		etcd      etcdServer
	)
	cmd := &cobra.Command{
		Use:   "serve --dir DIR",
		Short: "Run a node",
		Long: `Run a node until SIGTERM or SIGINT, logging to standard error.

The same flags are right for every start: the first, a restart, and the one after
a lost disk. With neither --seeds nor --founders, the node is a cluster of one.

With --statefulset, the members follow that StatefulSet's replicas, and on SIGTERM
the node waits, within its pod's grace period, until the cluster can do without it.`,
		Example: `  # One of three founders.
  quorate serve --dir data/a --name a --listen 127.0.0.1:7401 --founders a,b,c \
    --seeds 127.0.0.1:7401,127.0.0.1:7402,127.0.0.1:7403

  # A newcomer, which waits for "quorate add d".
  quorate serve --dir data/d --name d --listen 127.0.0.1:7404 --seeds 127.0.0.1:7401`,
		Args: takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			// A node with no seeds founds a new cluster. An unset shell variable must not cause
			// that.
			if cmd.Flags().Changed("seeds") && len(a.seeds) == 0 {
				return usagef("--seeds is empty; give addresses, or leave it out for a cluster of one")
			}
			if cmd.Flags().Changed("founders") && len(founders) == 0 && len(a.seeds) == 0 {
				return usagef("--founders is empty, and there are no seeds; give names, or leave it out for a cluster of one")
			}
			if cmd.Flags().Changed("statefulset") && strings.TrimSpace(set) == "" {
				return usagef("--statefulset is empty; give the StatefulSet's name, or leave it out")
			}
			config.Seeds, config.Founders, config.Insecure = a.seeds, founders, a.insecure
			config.Cluster, config.ClusterID = a.cluster, a.clusterID
			var err error
			if config.TLS, err = a.credentials(); err != nil {
				return err
			}
			config.Memory = int64(memoryMiB) << 20
			log, queue := a.logger(level)
			defer queue.Flush()
			config.Logger = log
			return serve(cmd.Context(), config, set, purge, &site, &etcd)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&config.Dir, "dir", "", "keep the data in `DIR` (required)")
	flags.StringVar(&config.Name, "name", "", "the member's `NAME` (default: the one it last had, or the host's)")
	flags.StringVar(&config.Listen, "listen", defaultAddress, "serve peers and clients at `HOST:PORT`")
	flags.StringVar(&config.Advertise, "advertise", "", "the `HOST:PORT` at which others reach the node (default: where it listens)")
	flags.Var(&founders, "founders", "the first voters, as `NAME,...`; ignored once the cluster exists")
	flags.StringVar(&set, "statefulset", "", "run as a pod of the Kubernetes StatefulSet `NAME`, whose pods are the members")
	flags.StringVar(&a.clusterID, "cluster-id", "", "join only the cluster with this `ID`, and never found one")
	flags.StringVar(&config.ID, "id", "", "the member's `UUID` (default: generated when it first joins)")
	flags.StringVar(&config.Zone, "zone", "", "the node's failure domain, as a `ZONE` name")
	flags.Var(tags(config.Tags), "tag", "a `KEY=VALUE` to show with the member; may be repeated")
	flags.DurationVar(&config.ElectionTimeout, "election-timeout", time.Second, "how long a follower waits to hear from the leader before it starts an election")
	flags.Uint32Var(&memoryMiB, "memory-mib", 0, "`N` MiB for the storage engine's caches and buffers (default 128)")
	flags.BoolVar(&config.StopWhenRemoved, "stop-when-removed", false, "exit with 4 when removed, rather than wait to be added again")
	flags.BoolVar(&config.MixedTLS, "mixed-tls", false, "with --certs, accept plaintext too, while a running cluster moves to TLS")
	flags.BoolVar(&purge, "purge-set-aside", false, "at the start, delete the old data that status lists as set aside; give it for one start only")
	site.addFlag(flags)
	etcd.addFlags(flags)
	flags.TextVar(&level, "log-level", slog.LevelInfo, "log from this `LEVEL` up: debug, info, warn or error")
	return cmd
}

// withFlagNames rewrites a configuration's validation errors to name flags instead of fields. Each
// such error is a line that starts with the field's name.
func withFlagNames(err error) error {
	return errors.New(strings.NewReplacer(
		"\nDir:", "\n--dir:", "\nName:", "\n--name:", "\nID:", "\n--id:", "\nZone:", "\n--zone:", "\nTags:", "\n--tag:",
		"\nCluster:", "\n--cluster:", "\nClusterID:", "\n--cluster-id:", "\nFounders:", "\n--founders:", "\nNewCluster:", "\n--new-cluster:",
		"\nStatefulSet:", "\n--statefulset:", "\nListen:", "\n--listen:", "\nAdvertise:", "\n--advertise:", "\nSeeds:", "\n--seeds:",
		"\nElectionTimeout:", "\n--election-timeout:", "\nMemory:", "\n--memory-mib:", "\nTLS:", "\n--certs:",
		"\nMixedTLS:", "\n--mixed-tls:", "MixedTLS (--mixed-tls)", "--mixed-tls", "TLS (--certs)", "--certs",
		"set Advertise (--advertise)", "set --advertise", "Insecure (--insecure)", "--insecure", "set Name:", "set --name:",
	).Replace(err.Error()))
}

// serve runs a node. It returns nil when ctx ends, and the node's error if the node stops
// first or cannot close its directory. Set is the name of the StatefulSet to follow, if any.
func serve(ctx context.Context, config raftnode.Config, set string, purge bool, site *httpServer, etcd *etcdServer) (err error) {
	if err := checkFounders(config); err != nil {
		return err
	}
	if err := site.listen(ctx); err != nil {
		return err
	}
	defer site.close()
	if err := etcd.listen(ctx, &config); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, etcd.close()) }()
	node, err := start(ctx, config, set)
	switch {
	case errors.Is(err, raftnode.ErrInvalid):
		return usageError{withFlagNames(err)}
	case err != nil && errors.Is(err, context.Cause(ctx)):
		return nil
	case err != nil:
		return err
	}
	site.serve(admin.NewHandler(node), config.TLS, config.Logger)
	etcd.serve(ctx, node, config)
	if purge {
		if err := node.PurgeSetAside(); err != nil {
			config.Logger.Warn("the data that was set aside is not all deleted", "reason", err.Error())
		}
	}

	select {
	case <-node.Done():
		return errors.Join(node.Err(), node.Close())
	case <-etcd.done: // Its port has failed, or the node has stopped.
	case <-ctx.Done():
	}
	ctx = context.WithoutCancel(ctx)
	if set == "" { // A pod's shutdown is limited by its grace period.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, shutdownTimeout)
		defer cancel()
	}
	err = node.Shutdown(ctx)
	if failure := failureOf(node); failure != nil {
		return failure
	}
	if err != nil {
		config.Logger.Warn("the shutdown was not graceful", "reason", err.Error())
	}
	return nil
}

func start(ctx context.Context, config raftnode.Config, set string) (*raftnode.Node, error) {
	if set == "" {
		return raftnode.Start(ctx, config)
	}
	return statefulset.Start(ctx, set, config)
}

// failureOf returns what went wrong with a node that has been closed: a fault that stopped it
// first, or a failure of its data directory while it closed.
func failureOf(node *raftnode.Node) error {
	if err := node.Err(); !errors.Is(err, raftnode.ErrClosed) {
		return err
	}
	return node.Close()
}
