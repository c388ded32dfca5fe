//go:build unix && !linux

package main

import "syscall"

// dieWithParent asks for nothing, since these systems have no common way to.
func dieWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{} }
