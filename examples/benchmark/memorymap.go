package main

import (
	"bytes"
	"encoding/gob"
	"io"
	"maps"
	"sync"
)

// setCommand is a key, a zero byte and a value.
func setCommand(key string, value []byte) []byte {
	return append(append(append(make([]byte, 0, len(key)+1+len(value)), key...), 0), value...)
}

// A memoryMap is the state of every system's machine in memory, so that all do
// the same work for a command.
type memoryMap struct {
	mu     sync.RWMutex // Guards values.
	values map[string][]byte
}

func newMemoryMap() *memoryMap { return &memoryMap{values: map[string][]byte{}} }

// apply copies the value, since not every system lets a machine keep a command.
func (m *memoryMap) apply(command []byte) {
	key, value, _ := bytes.Cut(command, []byte{0})
	m.mu.Lock()
	defer m.mu.Unlock()
	m.values[string(key)] = bytes.Clone(value)
}

// get returns nil for a key that was never set.
func (m *memoryMap) get(key string) []byte {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.values[key]
}

func (m *memoryMap) holds(key string) bool { return m.get(key) != nil }

func (m *memoryMap) snapshot() mapSnapshot {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return maps.Clone(m.values)
}

func (m *memoryMap) restore(from io.Reader) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	clear(m.values)
	return gob.NewDecoder(from).Decode(&m.values)
}

type mapSnapshot map[string][]byte

func (s mapSnapshot) save(to io.Writer) error { return gob.NewEncoder(to).Encode(s) }
