// Package machine implements the View and Tx that a user's machine is given, which package
// raftnode documents. It also checks the results and errors that the machine returns.
// Package raftnodetest uses it too.
package machine

import (
	"iter"
	"time"

	"github.com/quorate/quorate/internal/rsm"
)

// View implements raftnode.View.
type View struct {
	Seal
	view *rsm.View
}

// Look calls read with a View that is valid until it returns.
func Look(view *rsm.View, read func(*View) error) error {
	v := &View{view: view}
	defer v.end()
	return read(v)
}

func (v *View) end() { v.view = nil }

// open panics if the call that v was passed to has returned. A late write would otherwise
// be lost, or become part of another command on this replica only.
func (v *View) open() *rsm.View {
	if v.view == nil {
		panic("raftnode: a View or Tx was used after the call that it was passed to had returned")
	}
	return v.view
}

// Get returns a copy of the value. If a machine modified the transaction's own bytes, it
// would alter an earlier command's write, but only on replicas that batched both commands
// in one transaction.
func (v *View) Get(key string) (value []byte, found bool) {
	if value, found = v.open().Get([]byte(key)); !found {
		return nil, false
	}
	return clone(value), true
}

// clone never returns nil, so an empty value looks the same on every replica, whether it was
// read from the disk or from the transaction.
func clone(value []byte) []byte { return append([]byte{}, value...) }

// Scan implements raftnode.View.
func (v *View) Scan(prefix string) iter.Seq2[string, []byte] {
	return v.Range(prefix, string(rsm.PrefixEnd([]byte(prefix))))
}

// Range implements raftnode.View.
func (v *View) Range(from, to string) iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		var upper []byte
		if to != "" {
			upper = []byte(to)
		}
		for key, value := range v.open().Range([]byte(from), upper) {
			if !yield(string(key), clone(value)) {
				return
			}
		}
	}
}

// Position implements raftnode.View.
func (v *View) Position() uint64 { return v.open().Cursor().GetPosition() }

// Time implements raftnode.View.
func (v *View) Time() time.Duration { return time.Duration(v.open().Cursor().GetTime()) }

// Version implements raftnode.View.
func (v *View) Version() int { return int(v.open().Versions().GetMachineVersion()) }
