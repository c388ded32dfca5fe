//go:build unix && !linux

package main

import (
	"os"
	"os/exec"
	"syscall"
)

// confine gives the command a process group, so that what it starts is stopped with it.
func confine(cmd *exec.Cmd) { cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: !readsTerminal(cmd)} }

// forward sends a signal to the command. It ignores errors, which mean that no process is
// left to receive it.
func (c *child) forward(s os.Signal) {
	number, ok := s.(syscall.Signal)
	switch {
	case ok && c.cmd.SysProcAttr.Setpgid:
		_ = syscall.Kill(-c.cmd.Process.Pid, number)
	case !sentByTerminal(s):
		_ = c.cmd.Process.Signal(s)
	}
}
