//go:build unix

package descriptors

import (
	"math"
	"syscall"
)

// limit returns the process's limit of open files. It can change while the process runs.
func limit() int {
	var l syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &l) != nil {
		return math.MaxInt32
	}
	return int(min(l.Cur, math.MaxInt32))
}

// lowestFree returns the number that the next descriptor would get, or zero if it cannot tell.
func lowestFree() int {
	fd, err := syscall.Open("/dev/null", syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	switch {
	case err == nil:
		_ = syscall.Close(fd)
		return fd
	case Explain(err) != nil:
		return math.MaxInt32
	}
	return 0
}
