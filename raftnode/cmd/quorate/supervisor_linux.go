package main

import (
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/quorate/quorate/internal/suspend"
)

const (
	// supervisorName is the supervisor's name in a list of processes. It does not contain
	// "quorate", so that it survives "pkill quorate" and can still kill the command.
	supervisorName = "lock-supervisor"
	// supervisorFlag is the first argument of a supervisor process. The second is the file
	// descriptor of its socket to "quorate lock".
	supervisorFlag = "--supervise-for-lock"
)

// supervisor is a helper process that "quorate lock" (lock, below) starts, and that runs the user's
// command. It ensures that the command and all its descendants are gone before another process can
// acquire the lock, even if lock is stopped or killed.
//
//   - It is a subreaper, so a descendant stays one after its parent has exited.
//   - It is outside the process groups of lock and the command, so it is not stopped or
//     killed with them.
//   - It keeps the schedule itself, and lock postpones that after each renewal. If lock is
//     stopped, the schedule runs out. If lock dies, the socket closes.
//
// If the supervisor dies, the kernel kills the command, and lock kills the descendants.
type supervisor struct {
	job     job
	reports *gob.Encoder
	pid     int // The command's PID, or zero once it has been reaped. The phase is then killing.

	phase  phase
	result commandResult
	warned bool // Whether a process that cannot be killed has been reported.
}

// phase is how far the supervisor has got in ending the command. It only advances.
type phase int

const (
	running     phase = iota
	terminating       // SIGTERM has been sent.
	killing           // SIGKILL is sent until no descendant is left.
)

// due returns the phase that the schedule calls for, and how long that will last.
func (s schedule) due(now bootTime) (phase, time.Duration) {
	switch {
	case now >= s.Kill:
		return killing, 0
	case now >= s.Terminate:
		return terminating, s.Kill.sub(now)
	}
	return running, s.Terminate.sub(now)
}

// superviseIfAsked runs the [supervisor] and then exits, if "quorate lock" started this process as
// one. Otherwise it returns at once.
func superviseIfAsked() {
	if len(os.Args) != 3 || os.Args[1] != supervisorFlag {
		return
	}
	if err := supervise(os.Args[2]); err != nil {
		fmt.Fprintf(os.Stderr, "quorate: %s: %v\n", supervisorName, err)
		os.Exit(exitFailed)
	}
	os.Exit(exitDone)
}

func supervise(descriptor string) error {
	fd, err := strconv.Atoi(descriptor)
	if err != nil {
		return err
	}
	// The command is started with Pdeathsig, so the kernel kills it when the thread that started it
	// exits. Locking this goroutine to its thread keeps that thread alive.
	runtime.LockOSThread()
	syscall.CloseOnExec(fd)
	_ = os.WriteFile("/proc/self/comm", []byte(supervisorName), 0) // Otherwise it is listed as "exe".
	// A service manager signals every process of a service. The supervisor discards these signals,
	// since "quorate lock" receives them too and forwards them.
	catchSignals()
	exits := make(chan os.Signal, 1)
	signal.Notify(exits, syscall.SIGCHLD)
	if err := becomeSubreaper(); err != nil {
		return err
	}

	socket := os.NewFile(uintptr(fd), "lock")
	s, messages := &supervisor{reports: gob.NewEncoder(socket)}, gob.NewDecoder(socket)
	if err := s.reports.Encode(supervisorReport{}); err != nil {
		return fmt.Errorf("report to lock: %w", err)
	}
	if messages.Decode(&s.job) != nil {
		return nil // The "quorate lock" process was interrupted, or has died.
	}
	if s.start() {
		s.run(readRequests(messages), exits)
	}
	_ = s.reports.Encode(supervisorReport{Result: &s.result}) // "quorate lock" may have died.
	return nil
}

// readRequests decodes the requests from "quorate lock" on a new goroutine, and delivers them on
// the returned channel. The channel is closed when that process has died. Otherwise the goroutine
// lasts as long as the supervisor.
func readRequests(messages *gob.Decoder) <-chan supervisorRequest {
	requests := make(chan supervisorRequest)
	go func() {
		defer close(requests)
		for {
			var o supervisorRequest
			if messages.Decode(&o) != nil {
				return
			}
			requests <- o
		}
	}()
	return requests
}

// start starts the command. If it cannot, it records the reason in s.result and returns
// false.
func (s *supervisor) start() bool {
	if due, _ := s.job.Schedule.due(bootNow()); due != running {
		s.result.Stopped = true
		return false
	}
	attributes := &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
	if s.job.AtTerminal {
		attributes.Setpgid, attributes.Pgid = s.job.LockGroup != 0, s.job.LockGroup
	}
	var err error
	//nolint:gosec // Running the caller's command is the purpose of lock.
	s.pid, err = syscall.ForkExec(s.job.Path, s.job.Args, &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2}, Sys: attributes})
	if err != nil {
		if !errors.As(err, &s.result.StartError) {
			s.result.StartError = syscall.EINVAL
		}
		return false
	}
	// If "quorate lock" is in the session leader's process group, no shell could resume it or the
	// command after Ctrl-Z. The kernel ignores Ctrl-Z for such a group, but only while it is
	// orphaned: no member has a parent in another group of the same session. The supervisor would
	// be such a parent, so it leaves the session. Setsid fails for a group leader, so the
	// supervisor first joins the other group.
	if session, _ := unix.Getsid(0); s.job.AtTerminal && session == s.job.LockGroup {
		_ = syscall.Setpgid(0, s.job.LockGroup)
		_, _ = syscall.Setsid()
	}
	return true
}

// run forwards signals to the command, and stops it when the schedule says so. It returns once the
// command and all its descendants are gone.
func (s *supervisor) run(requests <-chan supervisorRequest, exits <-chan os.Signal) {
	for s.reap() {
		due, lasts := s.job.Schedule.due(bootNow())
		s.advance(due)
		// Go's timers stop while the machine is suspended, so each wait is short, and the
		// schedule is then checked again.
		wait := suspend.PollInterval
		if s.phase == killing {
			s.killDescendants()
		} else {
			wait = min(wait, lasts)
		}
		select {
		case o, open := <-requests:
			if !open {
				// The lock process has died, so a revocation of the lease would go unnoticed. Kill
				// the command without a grace period.
				requests = nil
				s.advance(killing)
			} else {
				s.handle(o)
			}
		case <-exits:
		case <-time.After(wait):
		}
	}
}

// reap collects the children that have exited, and reports whether any are left.
func (s *supervisor) reap() bool {
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG|syscall.WALL, nil)
		switch {
		case errors.Is(err, syscall.ECHILD):
			return false
		case pid <= 0:
			return true
		case pid == s.pid:
			s.result = commandResult{Stopped: s.phase != running, Status: status}
			s.advance(killing)
			s.pid = 0 // A descendant may get the same PID from now on.
		}
	}
}

// advance enters a phase, unless the supervisor is in it or past it.
func (s *supervisor) advance(to phase) {
	if to <= s.phase {
		return
	}
	s.phase = to
	if to == terminating {
		tree, _ := descendants(nil) // Any that are missed are killed later.
		signalAll(tree, syscall.SIGTERM)
	} else if !s.job.AtTerminal {
		// Killing the process group is quicker than scanning /proc, and also reaches a process
		// that is being forked.
		_ = syscall.Kill(-s.pid, syscall.SIGKILL)
	}
}

// killDescendants kills the descendants that it finds in /proc. One that is forked during
// the scan is found by the next call.
func (s *supervisor) killDescendants() {
	tree, _ := descendants(nil)
	if pid := signalAll(tree, syscall.SIGKILL); pid != 0 && !s.warned {
		s.warned = true
		_ = s.reports.Encode(supervisorReport{Unkillable: pid})
	}
}

func (s *supervisor) handle(o supervisorRequest) {
	switch {
	case s.phase == killing:
	case o.Schedule != nil && s.phase == running:
		s.job.Schedule = *o.Schedule
	case o.Schedule != nil:
		// A renewal that comes after SIGTERM does not put off SIGKILL.
		s.job.Schedule.Kill = min(s.job.Schedule.Kill, o.Schedule.Kill)
	case !s.job.AtTerminal:
		_ = syscall.Kill(-s.pid, o.Signal)
	case !sentByTerminal(o.Signal):
		_ = syscall.Kill(s.pid, o.Signal)
	}
}
