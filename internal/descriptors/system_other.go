//go:build !unix

package descriptors

import "math"

// Other systems have no limit that a process is likely to reach.

func limit() int      { return math.MaxInt32 }
func lowestFree() int { return 0 }
