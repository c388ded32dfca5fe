package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/quorate/quorate/internal/pathname"
	"github.com/quorate/quorate/raftnode/client"
)

func (a *app) backupCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "backup FILE",
		Short: "Write the running cluster's state to a file",
		Long: `Write a backup that holds every write acknowledged so far. The cluster goes on
serving. FILE is replaced only by a backup that is whole, verified and synced.
For "-", the backup goes to standard output and the report to standard error.

A backup may take longer than --timeout, as long as it never stalls for that long.`,
		Example: `  quorate backup prod.backup
  quorate backup - | gzip > prod.backup.gz`,
		Args: takes(1, 1),
	}
	// The context from withClient ends at --timeout, which must not limit the whole transfer.
	// So this uses the command's own context.
	cmd.RunE = a.withClient(func(_ context.Context, c *client.Client, args []string) error {
		var info client.BackupInfo
		write := func(to io.Writer) (err error) {
			info, err = a.backUp(cmd.Context(), c, to)
			return err
		}
		stdout, _ := a.stdout.(*os.File)
		switch path := args[0]; {
		case path == "":
			return usagef(`FILE is empty; name a file, or "-" for standard output`)
		case path != "-":
			if err := pathname.Check(path); err != nil {
				return usageError{err}
			}
			err := saveBackup(path, write)
			return a.printResult(backupReport(info), err)
		case isTerminal(stdout):
			return usagef("a backup is not for a terminal; name a file, or redirect standard output")
		}
		err := write(a.output())
		return (&console{stdout: a.stderr, json: a.json, interrupted: a.interrupted}).printResult(backupReport(info), err)
	})
	return cmd
}

// backUp streams a backup to a writer. It fails if no byte arrives for as long as --timeout.
func (a *app) backUp(ctx context.Context, c *client.Client, to io.Writer) (client.BackupInfo, error) {
	m := &meter{}
	defer a.showProgress("backing up", m)()
	if a.timeout > 0 {
		var cancel context.CancelCauseFunc
		ctx, cancel = context.WithCancelCause(ctx)
		defer cancel(nil)
		stall := time.AfterFunc(a.timeout, func() { cancel(fmt.Errorf("timed out after %v without progress", a.timeout)) })
		defer stall.Stop()
		m.afterWrite = func() { stall.Reset(a.timeout) }
	}
	return c.Backup(ctx, io.MultiWriter(to, m))
}

// saveBackup atomically replaces the file at path with one that only its owner may read. If
// path is a pipe or a device, it writes to that directly.
func saveBackup(path string, write func(io.Writer) error) error {
	switch info, err := os.Stat(path); {
	case errors.Is(err, fs.ErrNotExist):
		// The backup must not replace a link to a volume that is not mounted.
		if explained := pathname.Explain(path, err); !errors.Is(explained, fs.ErrNotExist) {
			return explained
		}
		if !exists(filepath.Dir(path)) {
			return fmt.Errorf("the directory %q does not exist", filepath.Dir(path))
		}
	case err != nil:
		return err
	case info.Mode().IsRegular():
		if path, err = filepath.EvalSymlinks(path); err != nil {
			return err
		}
	default:
		file, err := os.OpenFile(path, os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		return errors.Join(write(file), file.Close())
	}
	return writeAtomically(path, 0o600, write)
}

type backupReport struct {
	Index uint64 `json:"index"`
	Bytes int64  `json:"bytes"`
}

func (r backupReport) lines() []string {
	return []string{fmt.Sprintf("backed up through entry %d (%s)", r.Index, byteSize(r.Bytes))}
}
