package servetest

import (
	"fmt"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"testing"
)

// These ports are below those that systems choose by themselves, so no other socket is given one while its node
// has yet to start, or is down.
const firstPort, ports = 12_000, 20_000

var portsTried atomic.Int64

// FreeAddress returns an address on loopback at which nothing listens, and which it has not returned lately.
func FreeAddress(t *testing.T) string {
	t.Helper()
	// A child that was forked meanwhile would keep the trial listener open until its exec.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	var err error
	for range 100 {
		// The process's ID sets two runs of the tests apart.
		address := fmt.Sprint("127.0.0.1:", firstPort+(int64(os.Getpid())*997+portsTried.Add(1))%ports)
		var listener net.Listener
		if listener, err = net.Listen("tcp", address); err == nil && listener.Close() == nil {
			return address
		}
	}
	t.Fatalf("no port is free: %v", err)
	return ""
}
