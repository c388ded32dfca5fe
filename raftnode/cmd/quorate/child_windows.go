package main

import (
	"os"
	"os/exec"
)

var forwarded = []os.Signal{os.Interrupt}

// confine does nothing, since Windows has no process groups to signal.
func confine(*exec.Cmd) {}

// forward can only kill. The console sends an interrupt to the child by itself.
func (c *child) forward(s os.Signal) {
	if s == os.Kill {
		_ = c.cmd.Process.Kill()
	}
}
