package wiring

import "github.com/quorate/quorate/internal/rsm"

// Keys is the replicated side of package kv.
type Keys interface {
	rsm.Service
	rsm.Committer
	rsm.Affecter
	Stored

	// Imported returns what the service stores for a key that was never put, but
	// came with an import.
	Imported(key, value []byte) (storedKey, storedValue []byte, err error)
}

// Stored is a service that says how it lies in the state. It needs none loaded.
type Stored interface {
	// Series returns the prefixes in the state under which keys tend to come and go
	// in order.
	Series() [][]byte

	// Holds reports whether one of the service's keys in the state is the record of
	// a lease or of a user's key, and not bookkeeping.
	Holds(storedKey []byte) bool
}
