package suspend

import "golang.org/x/sys/unix"

// Go's monotonic clock is CLOCK_MONOTONIC. Setting the wall clock moves neither of these.
const (
	awakeClock  = unix.CLOCK_MONOTONIC
	alwaysClock = unix.CLOCK_BOOTTIME
)
