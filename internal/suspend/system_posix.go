//go:build linux || darwin

package suspend

import (
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

func systemTotal() func() time.Duration { return newGap(reader(awakeClock), reader(alwaysClock)).total }

func reader(clock int32) func() time.Duration {
	return func() time.Duration {
		var now unix.Timespec
		if err := unix.ClockGettime(clock, &now); err != nil {
			// Every kernel that Go supports has both clocks.
			panic(fmt.Sprintf("read system clock %d: %v", clock, err))
		}
		return time.Duration(now.Nano())
	}
}
