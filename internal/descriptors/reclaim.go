package descriptors

import (
	"container/list"
	"errors"
	"sync"
	"syscall"
)

// reclaimable has the connections of all the process's listeners, except peers', oldest first.
var reclaimable struct {
	sync.Mutex
	list.List
}

// Reclaiming calls open. For as long as that fails for want of a descriptor, it closes the newest
// client's connection and calls it again. So storage can outgrow its reserve while any client is
// connected.
func Reclaiming[T any](open func() (T, error)) (T, error) {
	for {
		opened, err := open()
		if !errors.Is(err, syscall.EMFILE) || !closeNewest() {
			return opened, err
		}
	}
}

func closeNewest() bool {
	reclaimable.Lock()
	newest := reclaimable.Back()
	reclaimable.Unlock()
	if newest == nil {
		return false
	}
	conn, _ := newest.Value.(*Conn)
	_ = conn.Close()
	conn.listener.warn("closing clients' connections", Explain(syscall.EMFILE))
	return true
}
