package suspend

import "time"

// systemTotal returns a function that reports no time suspended. On Windows no correction is
// needed, because Go's monotonic clock is the interrupt time, which includes suspensions.
func systemTotal() func() time.Duration { return func() time.Duration { return 0 } }
