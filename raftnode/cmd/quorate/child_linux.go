package main

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// child is the command that "quorate lock" is running. This process controls it only through a
// [supervisor] process.
type child struct {
	supervisor *exec.Cmd
	socket     *os.File
	requests   *gob.Encoder
	times      stopTimes
	scheduled  time.Time // The session's deadline that was last sent to the supervisor.

	// done is closed once the command and all its descendants are gone.
	done chan struct{}
	err  error // The error that "quorate lock" exits with. It is set before done is closed.
}

// startChild starts a supervisor, and has it run cmd unless ctx has ended by then. It calls
// warn if one of the command's processes cannot be killed.
func startChild(ctx context.Context, cmd *exec.Cmd, times stopTimes, warn func(string)) (*child, error) {
	if cmd.Err != nil {
		return nil, startFailure(cmd.Err)
	}
	c := &child{times: times, done: make(chan struct{})}
	unrelated, err := adoptOrphans()
	if err == nil {
		err = c.startSupervisor(cmd)
	}
	if err != nil {
		return nil, childError{exitCannotRun, fmt.Errorf("start the command's supervisor: %w", err)}
	}
	reports := gob.NewDecoder(c.socket)
	if err := reports.Decode(new(supervisorReport)); err != nil || ctx.Err() != nil {
		c.closeSupervisor()
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		return nil, childError{exitCannotRun, fmt.Errorf("the command's supervisor did not start: %v", c.supervisor.ProcessState)}
	}
	c.requests = gob.NewEncoder(c.socket)
	c.send(job{Path: cmd.Path, Args: cmd.Args, AtTerminal: readsTerminal(cmd), LockGroup: syscall.Getpgrp(), Schedule: c.schedule()})
	go func() {
		defer close(c.done)
		defer c.closeSupervisor()
		end, err := awaitResult(reports, warn)
		if err != nil {
			killOrphans(unrelated, func(pid int) { warn(unkillableWarning(pid)) })
			c.err = errors.New("the command was killed, because its supervisor died")
			return
		}
		c.err = end.outcome(cmd.Path)
	}()
	return c, nil
}

// startSupervisor runs this program again, with the environment and the descriptors
// that cmd is to have, and one end of a socket.
func (c *child) startSupervisor(cmd *exec.Cmd) error {
	files, err := inheritedFiles()
	defer func() {
		for _, file := range files {
			_ = file.Close()
		}
	}()
	if err != nil {
		return err
	}
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return fmt.Errorf("create a socket: %w", err)
	}
	socketNumber := firstExtraFile + len(files)
	c.socket, files = os.NewFile(uintptr(ends[0]), "supervisor"), append(files, os.NewFile(uintptr(ends[1]), "lock"))
	c.supervisor = &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{supervisorName, supervisorFlag, strconv.Itoa(socketNumber)},
		Env: cmd.Env, Stdin: cmd.Stdin, Stdout: cmd.Stdout, Stderr: cmd.Stderr, ExtraFiles: files,
		// The supervisor gets a process group of its own, so that a signal to this process's group
		// does not stop or kill it too. The exception is when the command reads a terminal, and
		// this process's group has no ID in this PID namespace. The command can then join that
		// group only by inheriting it, so the supervisor stays in the group until the command has
		// started.
		SysProcAttr: &syscall.SysProcAttr{Setpgid: syscall.Getpgrp() != 0 || !readsTerminal(cmd)},
	}
	if err := c.supervisor.Start(); err != nil {
		return errors.Join(err, c.socket.Close())
	}
	return nil
}

// firstExtraFile is the descriptor that the first of [exec.Cmd.ExtraFiles] gets.
const firstExtraFile = 3

// inheritedFiles duplicates the descriptors that a command would inherit, starting at 3 and
// stopping at the first that is closed or close-on-exec. The supervisor's socket gets that
// next number, so it replaces no inherited descriptor.
func inheritedFiles() (files []*os.File, err error) {
	for fd := uintptr(firstExtraFile); ; fd++ {
		if flags, err := unix.FcntlInt(fd, unix.F_GETFD, 0); err != nil || flags&unix.FD_CLOEXEC != 0 {
			return files, nil
		}
		duplicate, err := unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, firstExtraFile)
		if err != nil {
			return files, fmt.Errorf("duplicate descriptor %d: %w", fd, err)
		}
		files = append(files, os.NewFile(uintptr(duplicate), "inherited"))
	}
}

// closeSupervisor closes the socket, which makes the supervisor exit, and waits until it
// has.
func (c *child) closeSupervisor() {
	_ = c.socket.Close()
	_ = c.supervisor.Wait() // The exit status adds nothing to the supervisor's reports.
}

// awaitResult reads the supervisor's reports until one has the command's result. It fails if
// the supervisor has died.
func awaitResult(reports *gob.Decoder, warn func(string)) (commandResult, error) {
	for {
		var r supervisorReport
		if err := reports.Decode(&r); err != nil {
			return commandResult{}, err
		}
		if r.Result != nil {
			return *r.Result, nil
		}
		warn(unkillableWarning(r.Unkillable))
	}
}

func unkillableWarning(pid int) string {
	return fmt.Sprintf("the command's process %d runs as another user, and cannot be killed; waiting for it to end", pid)
}

// outcome returns the error that "quorate lock" exits with, for a command that ended this way.
func (e commandResult) outcome(path string) error {
	switch {
	case e.StartError != 0:
		return startFailure(&fs.PathError{Op: "fork/exec", Path: path, Err: e.StartError})
	case e.Stopped:
		return stoppedBecause(errUnrenewed)
	}
	return exitOutcome(e.Status)
}

// send sends a message to the supervisor. It ignores errors: they mean that the supervisor
// is gone, and c.done is then closed.
func (c *child) send(message any) {
	_ = c.supervisor.Process.Signal(syscall.SIGCONT) // In case someone has stopped it.
	_ = c.requests.Encode(message)
}

// schedule returns when the command is due for SIGTERM and SIGKILL, as absolute times on the clock
// that the supervisor reads.
func (c *child) schedule() schedule {
	c.scheduled = c.times.deadline()
	// The clock is read before the durations are computed. If this process is paused in
	// between, the stop times become earlier, never later.
	now := bootNow()
	return schedule{Terminate: now.add(c.times.untilTerminate()), Kill: now.add(c.times.untilKill())}
}

// reschedule tells the supervisor if the session's deadline has moved.
func (c *child) reschedule() {
	if !c.times.deadline().Equal(c.scheduled) {
		c.send(supervisorRequest{Schedule: new(c.schedule())})
	}
}

// forward sends a signal to the command.
func (c *child) forward(s os.Signal) {
	if number, ok := s.(syscall.Signal); ok {
		c.send(supervisorRequest{Signal: number})
	}
}

// stop asks the command and its descendants to end, kills what is left of them after
// grace, and waits until they are gone.
func (c *child) stop(grace time.Duration) {
	now := bootNow()
	c.send(supervisorRequest{Schedule: &schedule{Terminate: now, Kill: now.add(grace)}})
	<-c.done
}
