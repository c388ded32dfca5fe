package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"
)

// binarySize returns the size of the system's program under minimal/, which starts
// one node on a disk and a port, and writes a key.
//
// The programs do not offer the same. quorate's and etcd's have a store, leases
// and a server for clients; the others have a log. All are built with this
// module's versions of the dependencies that they share.
var binarySize = measurement{
	suits: func(cluster) bool { return true },
	apart: func(ctx context.Context, s system, place site, _ options) ([]float64, error) {
		size, err := buildSize(ctx, "./minimal/"+s.family(), place.root)
		return []float64{size}, err
	},
	exact: true,
	extra: 15 * time.Minute, // Without cgo, little of the build cache applies.
}

// buildSize builds a program into dir, without cgo and stripped.
func buildSize(ctx context.Context, program, dir string) (float64, error) {
	if _, err := os.Stat(program); err != nil {
		return 0, fmt.Errorf("the benchmark must run in its own directory to build programs: %w", err)
	}
	binary := filepath.Join(dir, "program")
	build := exec.CommandContext(ctx, "go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", binary, program) //nolint:gosec // Both paths are this program's own.
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if printed, err := build.CombinedOutput(); err != nil {
		return 0, fmt.Errorf("building %s: %w: %s", program, err, printed)
	}
	info, err := os.Stat(binary)
	if err != nil {
		return 0, err
	}
	return float64(info.Size()), nil
}
