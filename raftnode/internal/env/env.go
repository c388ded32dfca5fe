// Package env describes a node's surroundings, so that a test can replace them.
package env

import (
	"cmp"
	cryptorand "crypto/rand"
	"io"
	"math/rand/v2"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/raftnode/internal/core"
	"github.com/quorate/quorate/raftnode/internal/supervisor"
	"github.com/quorate/quorate/raftnode/internal/trace"
)

// Env holds what a test can replace in a node, such as its file system and its source of
// randomness. The zero value uses the real ones. The dialler and the resolver are not here, because
// programs set them in raftnode.Config.
type Env struct {
	// FS has the data directory.
	FS vfs.FS
	// Random seeds every generator. It must be safe for concurrent use.
	Random io.Reader
	Trace  trace.Func
	// Retention says how much of the log is kept. A small one makes snapshots common.
	Retention core.Retention
	// Supervisor, if set, ties the node to its scheduler. Unlike the rest, it is not only for tests.
	Supervisor supervisor.Supervisor

	// Protocol, if set, makes the node claim to be a build with that protocol, and Services
	// adds services to those of this build.
	Protocol uint32
	Services rsm.Services
}

// Of returns the Env that e points to, or the real one for nil.
func Of(e *Env) Env { return *cmp.Or(e, &Env{}) }

// NewRand returns a new generator, for use by one goroutine at a time.
func (e Env) NewRand() *rand.Rand {
	var seed [32]byte
	_, _ = io.ReadFull(cmp.Or(e.Random, cryptorand.Reader), seed[:]) // Neither kind of source can fail.
	return rand.New(rand.NewChaCha8(seed))                           //nolint:gosec // It is used for IDs and jitter, and no secret.
}
