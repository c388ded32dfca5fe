package main

import (
	"fmt"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// The "quorate lock" process and its supervisor run the same binary, and exchange these messages as
// gobs on a socket. The supervisor sends an empty report when it is ready. "quorate lock" then
// sends a job, followed by requests. The supervisor's last report has the command's result.

// job is the command to run. It is not in the supervisor's arguments, so that killing
// processes by a pattern in their command lines does not kill the supervisor too.
type job struct {
	Path string
	Args []string
	// AtTerminal puts the command in LockGroup, which is the process group of "quorate lock".
	// Otherwise it gets a group of its own.
	AtTerminal bool
	LockGroup  int
	Schedule   schedule
}

// supervisorRequest has either a signal to forward or a new schedule.
type supervisorRequest struct {
	Signal   syscall.Signal
	Schedule *schedule
}

// supervisorReport has either a process that cannot be killed, or the command's result.
type supervisorReport struct {
	Unkillable int
	Result     *commandResult
}

// commandResult says how a command ended. It is sent once the command and all its
// descendants are gone.
type commandResult struct {
	StartError syscall.Errno
	// Stopped says that the command was signalled to stop, or was not started, because the lock
	// might be lost.
	Stopped bool
	Status  syscall.WaitStatus
}

// schedule says when the command and its descendants get SIGTERM and SIGKILL. The times are
// absolute, so a delayed message cannot postpone them.
type schedule struct{ Terminate, Kill bootTime }

// bootTime is a reading of CLOCK_BOOTTIME, which all processes share. It runs while the
// machine is suspended, and ignores the wall clock.
type bootTime int64

func bootNow() bootTime {
	var now unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_BOOTTIME, &now); err != nil {
		// Every kernel that Go supports has this clock.
		panic(fmt.Sprint("read CLOCK_BOOTTIME: ", err))
	}
	return bootTime(now.Nano())
}

func (t bootTime) add(d time.Duration) bootTime { return t + bootTime(d) }

func (t bootTime) sub(earlier bootTime) time.Duration { return time.Duration(t - earlier) }
