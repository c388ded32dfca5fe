package main

import "syscall"

// dieWithParent has the kernel kill the child if this process is killed.
func dieWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
