package main

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"runtime/debug"
	"time"
)

// idle returns the memory and CPU of a voter that has had one write and has
// nothing to do: a third of what a new process gains by running three.
//
// Memory is resident and private, in Go's heap or not, after garbage has been
// given back. The program's code and mapped files are left out. CPU is over the
// duration, after a fifth as long to settle. Both need Linux, and are zero elsewhere.
var idle = measurement{
	suits: func(cluster) bool { return true },
	apart: func(ctx context.Context, s system, place site, opts options) ([]float64, error) {
		return runChild[[]float64](ctx, childOrder{Role: asIdleCluster, System: s.name, Dir: place.root, Addresses: place.addresses, Duration: opts.duration})
	},
}

// runIdler is the idle cluster's process.
func runIdler(ctx context.Context, order childOrder) (err error) {
	secure, err := secureSystem()
	if err != nil {
		return err
	}
	chosen, err := choose("system", append([]system{secure}, systems...), order.System)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*order.Duration+patience)
	defer cancel()

	base := settledMemory()
	c := chosen[0].open(site{root: order.Dir, addresses: order.Addresses})
	defer func() { err = errors.Join(err, c.close()) }()
	tuneFor(c, 0)
	if _, err := establish(ctx, c); err != nil {
		return err
	}
	if err := pause(ctx, order.Duration/5); err != nil {
		return err
	}
	meter := startCPUMeter()
	if err := pause(ctx, order.Duration); err != nil {
		return err
	}
	used, nodes := meter.cores(), float64(len(founders))
	return json.NewEncoder(os.Stdout).Encode([]float64{(settledMemory() - base) / nodes, used / nodes})
}

func settledMemory() float64 {
	debug.FreeOSMemory()
	return residentMemory("RssAnon")
}

// A cpuMeter says how busy this process has been since the meter started.
type cpuMeter struct {
	began time.Time
	used  time.Duration
}

func startCPUMeter() cpuMeter { return cpuMeter{time.Now(), usedCPU()} }

func (m cpuMeter) cores() float64 { return float64(usedCPU()-m.used) / float64(time.Since(m.began)) }
