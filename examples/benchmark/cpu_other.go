//go:build !linux

package main

import "time"

// usedCPU is known only on Linux.
func usedCPU() time.Duration { return 0 }
