package main

import (
	"os"
	"os/exec"
)

var forwarded = []os.Signal{os.Interrupt}

// confine does nothing, since Windows has no process groups to signal.
func confine(*exec.Cmd) {}

// forward acts only on os.Kill. The console itself delivers an interrupt to the child.
func (c *child) forward(s os.Signal) {
	if s == os.Kill {
		_ = c.cmd.Process.Kill()
	}
}
