package memnet

// heldWrite is what a paused process has written to a connection. Nil data closes the connection.
type heldWrite struct {
	from *conn
	data []byte
}

// Pause makes the process look stopped, as by SIGSTOP, until it resumes or ends. It reads nothing,
// and its dials wait. Its host still accepts connections and bytes for it, and delivers what it wrote
// before.
//
// Its goroutines still run, so a timer can make it write to a connection or close one. That takes
// effect when it resumes, as if the timer had fired then. The call does not wait, because its caller
// may hold a mutex, and fake time does not advance while a goroutine waits for one.
func (e *Endpoint) Pause() { e.net.edit(func() { e.paused = !e.ended }) }

// Resume ends a pause.
func (e *Endpoint) Resume() { e.net.edit(func() { e.unpause(true) }) }

// unpause closes the connections that the process closed during a pause. It sends what the process
// wrote meanwhile only if it resumes, and does not end.
func (e *Endpoint) unpause(resumes bool) {
	held := e.held
	e.paused, e.held = false, nil
	for _, w := range held {
		if resumes || w.data == nil {
			w.from.send(w.data)
		}
	}
}
