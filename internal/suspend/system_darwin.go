package suspend

import "golang.org/x/sys/unix"

// Go's monotonic clock is CLOCK_UPTIME_RAW. Setting the wall clock moves neither of these.
const (
	awakeClock  = unix.CLOCK_UPTIME_RAW
	alwaysClock = unix.CLOCK_MONOTONIC_RAW
)
