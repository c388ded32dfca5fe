//go:build unix

package main

import (
	"os"
	"os/exec"
	"syscall"
)

var forwarded = []os.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2}

// readsTerminal reports whether a command's standard input is a terminal. The command must then
// stay in this process's group, since a background process group cannot read the terminal.
func readsTerminal(cmd *exec.Cmd) bool {
	stdin, _ := cmd.Stdin.(*os.File)
	return isTerminal(stdin)
}

// sentByTerminal reports whether a terminal sends s to its whole foreground process group. A
// command in this process's group has then received s already.
func sentByTerminal(s os.Signal) bool { return s == syscall.SIGINT || s == syscall.SIGQUIT }
