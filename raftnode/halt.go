package raftnode

import (
	"errors"
	"fmt"
	"strings"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/storage"
)

// When a node stops for one of these reasons, it writes a record to its directory that blocks a
// restart. The reason is the record's first line, and the rest is the error's text.
const (
	haltedAsDiverged      = "diverged"
	haltedAsSecondCluster = "second cluster"
)

// halt records an [ErrDiverged] or [ErrSecondCluster] in the directory, and returns it.
// Otherwise a supervisor would restart the node, and it would serve its data until it
// had found the fault again.
func (n *Node) halt(cause error) error {
	kind := haltedAsDiverged
	if errors.Is(cause, ErrSecondCluster) {
		kind = haltedAsSecondCluster
	}
	return errors.Join(cause, n.store.Halt(kind+"\n"+cause.Error()+"\n"))
}

// checkHalted refuses a directory whose node stopped with [ErrDiverged] or [ErrSecondCluster],
// unless an operator has since chosen to keep its data. The operator does so by running Recover or,
// if the node founded a second cluster, by setting Config.ClusterID to that cluster's ID. The ID
// does not help a restored or recovered node, because all epochs of a cluster have the same one.
func (s settings) checkHalted(store *storage.Store) error {
	record, halted, err := store.Halted()
	if !halted {
		return err
	}
	kind, text, _ := strings.Cut(strings.TrimSpace(record), "\n")
	id, cause := store.Identity(), ErrDiverged
	if kind == haltedAsSecondCluster {
		cause = ErrSecondCluster
	}
	if id.EpochPending || kind == haltedAsSecondCluster && s.clusterID == id.ClusterID && id.Founding != nil {
		return store.Resume()
	}
	return fmt.Errorf("start on %s: %w", s.Dir, rsm.Errorf(cause, "at its last run, %s", text))
}
