package main

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"time"
)

// A gauge is something that a soak expects to level off. Each is of the three
// voters and the client together. One that this system does not show reads zero.
type gauge struct {
	name string
	unit unit
	read func(site) (float64, error)
}

var gauges = []gauge{
	{"disk", byteCount, func(s site) (float64, error) { return diskUse(s.root) }},
	{"live heap", byteCount, func(site) (float64, error) { return liveHeap(), nil }},
	// With cgo, pebble's memtables and cache are outside the heap.
	{"resident", byteCount, func(site) (float64, error) { return residentMemory("VmRSS"), nil }},
	{"goroutines", incidents, func(site) (float64, error) { return float64(runtime.NumGoroutine()), nil }},
	{"open files", incidents, func(site) (float64, error) {
		open, _ := os.ReadDir("/proc/self/fd")
		return float64(len(open)), nil
	}},
}

// diskUse adds up the sizes of the files under root, which come and go meanwhile.
func diskUse(root string) (total float64, err error) {
	err = filepath.WalkDir(root, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			var info fs.FileInfo
			if info, err = entry.Info(); err == nil {
				total += float64(info.Size())
			}
		}
		return ignoring(fs.ErrNotExist, err)
	})
	return total, err
}

// A sample has a value for each gauge.
type sample struct {
	at      time.Duration
	written float64 // Bytes of values so far.
	values  []float64
}

// levelled is the target for a gauge's mean over the last third, relative to the middle
// third. It is above 1 because disk and memory rise and fall in cycles, and a third of the
// run is not a whole number of them. Steady growth from zero would give 1.67.
var levelled = target{atMost, 1.1, "the middle third's"}

// warmUpBytes of values take a node through its longest cycle, and half of another.
const warmUpBytes = 192 << 20

// judgeLevels gives no verdict on a run whose first third wrote too little to
// fill what is bounded.
func judgeLevels(r *report, samples []sample, duration time.Duration) {
	var thirds [3][]sample
	for _, s := range samples {
		i := min(3*s.at/duration, 2)
		thirds[i] = append(thirds[i], s)
	}
	goal := levelled
	if first := thirds[0]; len(first) == 0 || first[len(first)-1].written < warmUpBytes {
		goal.bound = 0
		r.line("\nNot judged: the first third wrote under %s. Raise -duration or -rate.", showBytes(warmUpBytes))
	}
	r.line("\nThe means of the last third:")
	for i, g := range gauges {
		middle, _ := meanAndPeak(thirds[1], i)
		late, most := meanAndPeak(thirds[2], i)
		r.result(g.name, g.unit.format(late), fmt.Sprintf("at most %s", g.unit.format(most)), r.compare(late, middle, goal))
	}
}

func meanAndPeak(samples []sample, gauge int) (mean, most float64) {
	for _, s := range samples {
		mean += s.values[gauge] / float64(len(samples))
		most = max(most, s.values[gauge])
	}
	return mean, most
}
