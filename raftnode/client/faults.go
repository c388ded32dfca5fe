package client

import (
	"errors"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"

	"github.com/quorate/quorate/internal/rsm"
)

// maxFaults bounds the record where a seed keeps resolving to new addresses.
const maxFaults = 64

var errNoAnswer = errors.New("it does not answer")

// faults records the latest thing that was wrong with each address. It keeps
// only the words: that one server was removed, or is closed, must not make a
// caller's error match the sentinel for that. The zero value is ready.
type faults struct {
	mu        sync.Mutex
	byAddress map[string]string
}

// note records a fault, in place of any earlier one.
func (f *faults) note(address string, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.set(address, err)
}

// presume records that address does not answer, unless more is known.
func (f *faults) presume(address string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if _, known := f.byAddress[address]; !known {
		f.set(address, errNoAnswer)
	}
}

func (f *faults) set(address string, err error) {
	if _, known := f.byAddress[address]; !known && len(f.byAddress) >= maxFaults || f.byAddress == nil {
		f.byAddress = map[string]string{}
	}
	// These wrappings only repeat the address.
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Err != nil {
		err = op.Err
	}
	f.byAddress[address] = strings.TrimPrefix(rsm.Reason(err), "connection to "+address+": ")
}

// acquit withdraws the presumption that address does not answer.
func (f *faults) acquit(address string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.byAddress[address] == errNoAnswer.Error() {
		delete(f.byAddress, address)
	}
}

func (f *faults) empty() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.byAddress) == 0
}

func (f *faults) forget(address string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.byAddress, address)
}

func (f *faults) clear() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.byAddress = nil
}

// String lists the faults in the order of their addresses.
func (f *faults) String() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.byAddress) == 0 {
		return "none has answered yet"
	}
	var parts []string
	for _, address := range slices.Sorted(maps.Keys(f.byAddress)) {
		parts = append(parts, address+" ("+f.byAddress[address]+")")
	}
	return strings.Join(parts, ", ")
}
