package client

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"

	"github.com/quorate/quorate/internal/rsm"
)

// maxProblems limits how many addresses a [problems] map holds, in case a seed keeps resolving to
// new ones.
const maxProblems = 64

var errNoAnswer = errors.New("it does not answer")

// problems maps each address to the latest problem with it. It does not store the error, so
// that a caller's error does not match ErrRemoved or ErrClosed just because one server was removed
// or closed. The zero value is ready, and it is safe for concurrent use.
type problems struct{ sync.Map }

// problem is an error's text, and whether it matched [rsm.ErrOverloaded].
type problem struct {
	text       string
	overloaded bool
}

func (p problem) String() string { return p.text }

var pending = problem{text: errNoAnswer.Error()}

// note records a problem, replacing any earlier one.
func (p *problems) note(address string, err error) {
	// Strip the net.OpError and the "connection to" prefix, which only repeat the address.
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Err != nil {
		err = op.Err
	}
	p.Store(address, problem{strings.TrimPrefix(rsm.Reason(err), "connection to "+address+": "), errors.Is(err, rsm.ErrOverloaded)})
}

// mark returns err, and makes it match [rsm.ErrOverloaded] if a server has turned the client away.
func (p *problems) mark(err error) error {
	for _, value := range p.Range {
		if known, _ := value.(problem); known.overloaded {
			return rsm.Mark(err, rsm.ErrOverloaded)
		}
	}
	return err
}

// notePending records that address has not answered, unless a problem with it is known already.
// Every attempt to connect calls it first, so it is also where the map is cleared on reaching
// maxProblems.
func (p *problems) notePending(address string) {
	if _, known := p.Load(address); !known && len(p.list()) >= maxProblems {
		p.Clear()
	}
	p.LoadOrStore(address, pending)
}

// clearPending undoes notePending.
func (p *problems) clearPending(address string) { p.CompareAndDelete(address, pending) }

func (p *problems) list() (all []string) {
	for address, problem := range p.Range {
		all = append(all, fmt.Sprintf("%s (%s)", address, problem))
	}
	slices.Sort(all)
	return all
}

// String lists the problems, sorted by address.
func (p *problems) String() string {
	return cmp.Or(strings.Join(p.list(), ", "), "none has answered yet")
}
