package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// processID identifies a process, even after its PID has been used again.
type processID struct {
	pid     int
	started string // In clock ticks since boot.
}

// processStat is what /proc says of a process.
type processStat struct {
	processID
	parent int
	zombie bool
}

// parseStat parses /proc/PID/stat.
func parseStat(pid int, stat []byte) (processStat, error) {
	const state, parent, started = 0, 1, 19
	// The fields follow the name, which is in parentheses and may hold any character.
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) <= started {
		return processStat{}, fmt.Errorf("the status of process %d has only %d fields", pid, len(fields))
	}
	parentPID, err := strconv.Atoi(fields[parent])
	return processStat{processID{pid, fields[started]}, parentPID, fields[state] == "Z"}, err
}

func readStat(pid int) (processStat, error) {
	stat, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	if err != nil {
		return processStat{}, err
	}
	return parseStat(pid, stat)
}

// descendants lists this process's descendants, parents before their children. It leaves
// out those in except, with their own descendants.
func descendants(except []processID) ([]processStat, error) {
	entries, err := os.ReadDir("/proc")
	if err != nil {
		return nil, err
	}
	children := map[int][]processStat{}
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		// A process that cannot be read has exited, or is hidden from this user.
		if p, err := readStat(pid); err == nil && pid != os.Getpid() && !slices.Contains(except, p.processID) {
			children[p.parent] = append(children[p.parent], p)
		}
	}
	tree := children[os.Getpid()]
	for i := 0; i < len(tree); i++ {
		tree = append(tree, children[tree[i].pid]...)
	}
	return tree, nil
}

// signalAll signals those of the processes that still exist. It returns the PID of one
// that this user may not signal, or zero.
func signalAll(processes []processStat, s syscall.Signal) (denied int) {
	for _, p := range processes {
		// os.FindProcess opens a pidfd, if the kernel supports them. The start time is checked
		// after that, so the signal cannot reach another process that has reused the PID.
		handle, err := os.FindProcess(p.pid)
		if err != nil {
			continue
		}
		now, err := readStat(p.pid)
		if err == nil && now.processID == p.processID && errors.Is(handle.Signal(s), syscall.EPERM) && !now.zombie {
			denied = p.pid
		}
		_ = handle.Release()
	}
	return denied
}

// becomeSubreaper makes this process the parent of any descendant whose parent exits.
func becomeSubreaper() error {
	// Check that /proc belongs to this PID namespace. The PIDs in another namespace's /proc would
	// name the wrong processes.
	if self, _ := os.Readlink("/proc/self"); self != strconv.Itoa(os.Getpid()) {
		return errors.New("descendants cannot be found without /proc: mount it for this PID namespace")
	}
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("become a subreaper: %w", err)
	}
	return nil
}

// adoptOrphans makes this process a subreaper, so that [killOrphans] can find orphaned descendants.
// It returns the descendants that exist already, which are not to be killed. There are some if a
// shell started them and then ran quorate lock with exec.
func adoptOrphans() (unrelated []processID, err error) {
	if err := becomeSubreaper(); err != nil {
		return nil, err
	}
	tree, err := descendants(nil)
	for _, p := range tree {
		unrelated = append(unrelated, p.processID)
	}
	return unrelated, err
}

// killOrphans kills all of this process's descendants except those in unrelated, and returns once
// they are gone. If it lacks permission to kill one, it waits for that process to exit, and calls
// denied with its PID. It calls denied at most once.
func killOrphans(unrelated []processID, denied func(pid int)) {
	for warned := false; ; time.Sleep(10 * time.Millisecond) {
		// A child stays in /proc until it is reaped below. So an empty list means that no
		// descendant is left, even if some forked and exited during the scan.
		tree, err := descendants(unrelated)
		if err == nil && len(tree) == 0 {
			return
		}
		if pid := signalAll(tree, syscall.SIGKILL); pid != 0 && !warned {
			warned = true
			denied(pid)
		}
		for _, p := range tree {
			if p.parent == os.Getpid() {
				_, _ = syscall.Wait4(p.pid, nil, syscall.WNOHANG|syscall.WALL, nil)
			}
		}
	}
}
