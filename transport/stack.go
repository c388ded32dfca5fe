package transport

// GrowStack gives a new goroutine the stack that serving a request needs. The runtime would otherwise grow it
// deep inside the request, more than once, and at a cost for each frame that it moves.
//
//go:noinline
func GrowStack() {
	var frame [6 << 10]byte
	keep(frame[:])
}

//go:noinline
func keep([]byte) {}
