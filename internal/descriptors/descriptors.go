// Package descriptors keeps clients' connections from using the file descriptors that storage and
// peers need.
//
// The limit applies to the whole process, so the count must include other nodes, the HTTP port and
// whatever else the program has opened. The kernel keeps that count: it always gives out the lowest
// free number. So a client may keep a connection only while the lowest free number is below a
// threshold, and the numbers from there to the limit are a reserve that no client ever holds. If
// that proves too small, [Reclaiming] closes clients' connections.
package descriptors

import (
	"errors"
	"fmt"
	"sync/atomic"
	"syscall"

	"github.com/quorate/quorate/internal/rsm"
)

const remedy = "raise it (ulimit -n, or LimitNOFILE in systemd), or find what leaks connections or files"

// nodes counts the nodes that run in this process.
var nodes atomic.Int64

// Reserve enlarges the reserve for one more node, until release is called.
func Reserve() (release func()) {
	nodes.Add(1)
	return func() { nodes.Add(-1) }
}

// OpenTables returns how many table files one of a node's two databases may keep open.
func OpenTables() int { return openTables(limit()) }

func openTables(limit int) int { return min(max(limit/32-4, 4), 1000) }

// provisionalSlots returns how many provisional connections one [Listener] may have.
func provisionalSlots(limit int) int { return min(max(limit/32, 4), 256) }

// threshold returns the lowest descriptor of the reserve. Each node needs its tables, the
// provisional connections of two ports, and some more for other files and for peers.
func threshold(limit, nodes int) int {
	const others = 128
	return limit - min(limit/2, max(nodes, 1)*(2*openTables(limit)+2*provisionalSlots(limit)+others))
}

// Shortage returns an [rsm.ErrOverloaded] that names the limit if only the reserve is left, and
// otherwise nil.
func Shortage() error {
	limit := limit()
	reserved := threshold(limit, int(nodes.Load()))
	if lowestFree() < reserved {
		return nil
	}
	return rsm.Errorf(rsm.ErrOverloaded,
		"the process is near its limit of %d open files, and keeps the last %d file descriptors for storage and peers; %s",
		limit, limit-reserved, remedy)
}

// CheckDial returns an error if a client's new connection would use the reserve of a node in the
// client's own process.
func CheckDial() error {
	if nodes.Load() == 0 {
		return nil
	}
	if err := Shortage(); err != nil {
		return fmt.Errorf("not dialled, because this client shares a process with a node: %w", err)
	}
	return nil
}

var errExplained = errors.New("out of file descriptors")

// Explain returns err with its cause and remedy if it shows that no descriptor was left, and
// otherwise nil.
func Explain(err error) error {
	switch {
	case errors.Is(err, errExplained):
		return err
	case errors.Is(err, syscall.EMFILE):
		return rsm.Errorf(errExplained, "the process has run out of file descriptors, at its limit of %d open files: %w; %s", limit(), err, remedy)
	case errors.Is(err, syscall.ENFILE):
		return rsm.Errorf(errExplained, "the host has run out of file descriptors: %w; raise its limit (fs.file-max on Linux), or find what leaks them", err)
	}
	return nil
}
