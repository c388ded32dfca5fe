package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/quorate/quorate/raftnode"
)

func (a *app) recoverCommand() *cobra.Command {
	var (
		dir          string
		yes, salvage bool
	)
	cmd := &cobra.Command{
		Use:   "recover --dir DIR --yes",
		Short: "Make a stopped node the only voter, after a majority is lost",
		Long: `Make a stopped node the only voter of a new epoch, with its whole log. It is for
when a majority of the voters is lost for good.

Run it on one survivor only: the one for which inspect shows the latest epoch, then
the highest term, and then the highest index. Writes that never reached that node
are lost. If a majority of the old voters runs again, there are two clusters.

A damaged directory is refused. If no other node and no backup has more of the data,
--salvage keeps what precedes the damage in the log, and sets the damaged files aside.
Later writes are lost, even if they were acknowledged.`,
		Example: `  quorate inspect --dir data/a
  quorate recover --dir data/a --yes`,
		Args: takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if dir == "" {
				return usagef("--dir is required")
			}
			switch err := a.expect.checkDir(dir); {
			case err != nil:
				return err
			case !yes:
				return usagef("nothing was changed: a recovery overrules the quorum, and loses the writes that never reached this node; " +
					"compare the survivors with inspect, and confirm with --yes")
			}
			defer a.showProgress("recovering", &meter{})()
			if salvage {
				kept, err := raftnode.Salvage(cmd.Context(), dir)
				return a.printResult(salvageReport{newEpochReport(kept.NewEpoch), kept.SyncedIndex, kept.SetAside}, err)
			}
			epoch, err := raftnode.Recover(cmd.Context(), dir)
			return a.printResult(newEpochReport(epoch), err)
		},
	}
	cmd.Flags().StringVar(&dir, "dir", "", "the stopped node's data `DIR` (required)")
	cmd.Flags().BoolVar(&yes, "yes", false, "confirm that the other voters are lost (required)")
	cmd.Flags().BoolVar(&salvage, "salvage", false, "if the log is damaged, keep what precedes the damage and lose the rest")
	return cmd
}

// salvageReport is the result of recover --salvage.
type salvageReport struct {
	epochReport
	SyncedIndex uint64 `json:"synced_index"`
	SetAside    string `json:"set_aside"`
}

func (r salvageReport) lines() []string {
	if r.SetAside == "" {
		return append([]string{"The directory is not damaged, and its whole log is kept."}, r.epochReport.lines()...)
	}
	lost := fmt.Sprintf("Any entries after %d are lost; none is known to have existed.", r.Index)
	if r.SyncedIndex > r.Index {
		lost = fmt.Sprintf("Entries %d to %d and any later ones are lost, with the writes in them.", r.Index+1, r.SyncedIndex)
	}
	return append([]string{lost, fmt.Sprintf("The damaged files are kept in %q.", r.SetAside)}, r.epochReport.lines()...)
}
