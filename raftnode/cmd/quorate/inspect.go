package main

import (
	"cmp"
	"errors"
	"io"
	"time"

	"github.com/google/uuid"
	"github.com/spf13/cobra"

	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode"
)

func (a *app) inspectCommand() *cobra.Command {
	var dir string
	cmd := &cobra.Command{
		Use:   "inspect (FILE | --dir DIR)",
		Short: "Verify a backup or a stopped node's directory, and show what it holds",
		Long: `Read all of a backup ("-" for standard input) or of a stopped node's data directory,
and show what it holds. It fails if anything is damaged, and changes nothing.

Replicas and backups of one epoch that have applied the same entries have the same digest.`,
		Example: `  quorate inspect prod.backup
  quorate inspect --dir data/a`,
		// Args is checked before flags are filled in from the environment. So FILE conflicts only
		// with an explicit --dir, and overrides QUORATE_DIR.
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 && dir != "" {
				return errors.New("name a backup or --dir, not both")
			}
			return takes(0, 1)(cmd, args)
		},
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			var found raftnode.Inspection
			switch {
			case len(args) > 0:
				err = a.readBackup(args[0], "verifying", func(backup io.Reader) (err error) {
					found, err = raftnode.InspectBackup(cmd.Context(), backup)
					return err
				})
			case dir != "":
				if err := a.expect.checkDir(dir); err != nil {
					return err
				}
				stop := a.showProgress("verifying", &meter{})
				found, err = raftnode.Inspect(cmd.Context(), dir)
				stop()
			default:
				err = usagef("name a backup, or a data directory with --dir")
			}
			return a.printResult(newInspectReport(found), err)
		},
	}
	cmd.Flags().StringVar(&dir, "dir", "", "a stopped node's data `DIR`")
	return cmd
}

type inspectReport struct {
	Name           string              `json:"name"`
	Cluster        string              `json:"cluster"`
	ClusterID      string              `json:"cluster_id"`
	Epoch          uint64              `json:"epoch"`
	EpochPending   bool                `json:"epoch_pending"`
	Taken          time.Time           `json:"taken,omitzero"`
	Term           uint64              `json:"term"`
	Index          uint64              `json:"index"`
	Commit         uint64              `json:"commit"`
	Applied        uint64              `json:"applied"`
	Digest         string              `json:"digest"`
	Members        []storedMember      `json:"members"`
	Joint          bool                `json:"joint"`
	Keys           int                 `json:"keys"`
	Leases         int                 `json:"leases"`
	Machine        string              `json:"machine"`
	MachineVersion int                 `json:"machine_version"`
	MachineKeys    int                 `json:"machine_keys"`
	Removed        string              `json:"removed"`
	SetAside       []raftnode.SetAside `json:"set_aside"`
}

type storedMember struct {
	Name    string `json:"name"`
	ID      string `json:"id"`
	Role    string `json:"role"`
	Address string `json:"address"`
}

func newInspectReport(in raftnode.Inspection) inspectReport {
	r := inspectReport{
		Name: in.Name, Cluster: in.Cluster, Epoch: in.Epoch, EpochPending: in.EpochPending, Taken: in.Taken,
		Term: in.LastTerm, Index: in.LastIndex, Commit: in.Commit, Applied: in.Applied, Digest: in.Digest, Joint: in.Joint, Removed: in.Removed,
		Keys: in.Keys, Leases: in.Leases, Machine: in.Machine, MachineVersion: in.MachineVersion, MachineKeys: in.MachineKeys,
		Members: each(in.Servers, func(m membership.Member) storedMember {
			return storedMember{m.Name, m.ID.String(), m.Role.String(), m.Address}
		}),
		SetAside: append([]raftnode.SetAside{}, in.SetAside...),
	}
	if in.ClusterID != uuid.Nil {
		r.ClusterID = in.ClusterID.String()
	}
	return r
}

func (r inspectReport) lines() []string {
	var f fields
	isBackup := !r.Taken.IsZero()
	f.add("node", r.Name)
	f.addIf(isBackup, "taken", "%s", r.Taken.Format(time.RFC3339))
	f.addIf(r.ClusterID == "", "cluster", "none")
	f.addIf(r.ClusterID != "", "cluster", "%s (%s, epoch %d)", r.Cluster, r.ClusterID, r.Epoch)
	f.addIf(r.EpochPending, "pending", "the next start begins this epoch, with this node as the only voter")
	f.add("removed", r.Removed)
	f.addIf(true, "last entry", "term %d, index %d", r.Term, r.Index)
	f.addIf(!isBackup, "log", "committed %d, applied %d", r.Commit, r.Applied)
	f.addIf(r.Applied < r.Index, "note", "what follows is as of entry %d; the log holds the rest", r.Applied)
	f.add("digest", cmp.Or(r.Digest, "none, since part of the next entry is applied"))
	for _, m := range r.Members {
		f.addIf(true, m.Role, "%s at %s", m.Name, m.Address)
	}
	f.addIf(r.Joint, "joint", "a change of voters is in progress")
	f.addIf(true, "keys", "%d", r.Keys)
	f.addIf(true, "leases", "%d", r.Leases)
	f.addIf(r.MachineVersion > 0, "machine", "%q at version %d, with %d keys", r.Machine, r.MachineVersion, r.MachineKeys)
	for _, aside := range r.SetAside {
		f.addIf(true, "set aside", "%s (%s)", aside.Path, byteSize(aside.Bytes))
	}
	return table(f)
}
