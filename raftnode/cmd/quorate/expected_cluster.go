package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/google/uuid"

	"github.com/quorate/quorate/internal/archive"
	"github.com/quorate/quorate/storage"
)

// expectedCluster is the cluster that --cluster and --cluster-id name. The commands that work on
// files use it to refuse another cluster's backup or data directory; nodes and clients make that
// check themselves. A zero field matches any cluster.
type expectedCluster struct {
	name string
	id   uuid.UUID
}

// check returns an error unless the cluster with the given name and ID is the expected one.
func (e expectedCluster) check(name string, id uuid.UUID) error {
	switch {
	case e.name != "" && !strings.EqualFold(e.name, name):
		return fmt.Errorf("belongs to cluster %q, not to %q", name, e.name)
	case e.id != uuid.Nil && e.id != id:
		return fmt.Errorf("belongs to cluster %q with ID %s, not to %s", name, id, e.id)
	}
	return nil
}

// checkBackup reads a backup's header, and refuses one of another cluster. It returns a
// reader of the whole backup.
func (e expectedCluster) checkBackup(backup io.Reader) (io.Reader, error) {
	if e == (expectedCluster{}) {
		return backup, nil
	}
	var front bytes.Buffer
	r, err := archive.NewReader(io.TeeReader(backup, &front))
	if err != nil {
		return nil, err
	}
	of := r.Header.GetCluster()
	if !of.Known() {
		return nil, errors.New("the backup was imported, and is of no cluster; choose another file, or leave out --cluster and --cluster-id")
	}
	id, _ := uuid.FromBytes(of.GetId())
	if err := e.check(of.GetName(), id); err != nil {
		return nil, fmt.Errorf("the backup %w; choose another file", err)
	}
	return io.MultiReader(&front, backup), nil
}

// checkDir refuses a data directory of another cluster. It reads only the directory's identity
// file.
func (e expectedCluster) checkDir(dir string) error {
	if e == (expectedCluster{}) {
		return nil
	}
	errAccepted := errors.New("the identity is as expected")
	err := storage.Examine(dir, storage.Options{Accept: func(id storage.Identity) error {
		if err := e.check(id.ClusterName, id.ClusterID); err != nil && id.ClusterID != uuid.Nil {
			return fmt.Errorf("it %w", err)
		}
		return errAccepted
	}}, func(*storage.Stopped) error { return nil })
	if errors.Is(err, errAccepted) {
		return nil
	}
	return err
}
