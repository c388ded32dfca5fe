package suspend

import "time"

// systemTotal is always zero, because on Windows Go's monotonic clock is the
// interrupt time, which includes suspensions.
func systemTotal() func() time.Duration { return func() time.Duration { return 0 } }
