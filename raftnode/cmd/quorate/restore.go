package main

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/quorate/quorate/raftnode"
)

func (a *app) restoreCommand() *cobra.Command {
	var config raftnode.RestoreConfig
	cmd := &cobra.Command{
		Use:   "restore FILE --dir DIR --name NAME (--same-cluster | --new-cluster NAME)",
		Short: "Make a data directory from a backup",
		Long: `Make a data directory from a backup, or for "-" from standard input. The node that
is started on it is the only voter of a new epoch. Restore one node only, and add
the others to it.

With --cluster or --cluster-id, the backup must be of that cluster.`,
		Example: `  # The cluster is lost. Its clients will follow the restored node.
  quorate restore prod.backup --dir data/a --name a --same-cluster

  # A drill, which the running cluster and its clients never notice.
  quorate restore prod.backup --dir data/drill --name d --new-cluster drill`,
		Args: takes(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case config.Dir == "" || config.Name == "":
				return usagef("--dir and --name are required")
			case config.SameCluster == (strings.TrimSpace(config.NewCluster) != ""):
				return usagef("choose one: --same-cluster to take the place of a cluster that is lost, or --new-cluster NAME for a drill or a copy")
			case strings.EqualFold(a.cluster, config.NewCluster):
				a.expect.name = "" // Here --cluster names the new cluster, so the backup need not match it.
			}
			var epoch raftnode.NewEpoch
			err := a.readBackup(args[0], "restoring", func(backup io.Reader) (err error) {
				epoch, err = raftnode.Restore(cmd.Context(), backup, config)
				return err
			})
			if errors.Is(err, raftnode.ErrInvalid) {
				return usageError{withFlagNames(err)}
			}
			return a.printResult(newEpochReport(epoch), err)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&config.Dir, "dir", "", "the `DIR` to make, which must be empty or missing (required)")
	flags.StringVar(&config.Name, "name", "", "the `NAME` of the node that will run on it (required)")
	flags.BoolVar(&config.SameCluster, "same-cluster", false, "take the place of the cluster that was backed up")
	flags.StringVar(&config.NewCluster, "new-cluster", "", "make a separate cluster, with this `NAME`")
	return cmd
}

// epochReport is the result of restore and of recover.
type epochReport struct {
	Name      string `json:"name"`
	Cluster   string `json:"cluster"`
	ClusterID string `json:"cluster_id"`
	Epoch     uint64 `json:"epoch"`
	Index     uint64 `json:"index"`
}

func newEpochReport(e raftnode.NewEpoch) epochReport {
	return epochReport{e.Name, e.Cluster, e.ClusterID.String(), e.Epoch, e.Index}
}

func (r epochReport) lines() []string {
	return []string{
		fmt.Sprintf("%q is now the only voter of cluster %q (%s), in epoch %d, with everything through entry %d.",
			r.Name, r.Cluster, r.ClusterID, r.Epoch, r.Index),
		"Start it as usual, and then add the other nodes.",
	}
}
