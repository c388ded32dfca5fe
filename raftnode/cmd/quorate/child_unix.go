//go:build unix

package main

import (
	"os"
	"os/exec"
	"syscall"
)

var forwarded = []os.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2}

// confine gives the command a process group, so that what it starts is stopped with
// it. On a terminal it stays in ours, since another group could not read from there.
func confine(cmd *exec.Cmd) {
	cmd.SysProcAttr = dieWithParent()
	stdin, _ := cmd.Stdin.(*os.File)
	cmd.SysProcAttr.Setpgid = !isTerminal(stdin)
}

// forward sends a signal. That fails only if nobody is left to get it.
func (c *child) forward(s os.Signal) {
	number, ok := s.(syscall.Signal)
	switch {
	case ok && c.cmd.SysProcAttr.Setpgid:
		_ = syscall.Kill(-c.cmd.Process.Pid, number)
	case s == syscall.SIGINT || s == syscall.SIGQUIT:
		// The terminal has sent it to the child as well.
	default:
		_ = c.cmd.Process.Signal(s)
	}
}
