// Package notes is an FSM that was written for hashicorp/raft, and knows of no other library. It
// keeps named texts, to which commands append.
package notes

import (
	"encoding/gob"
	"errors"
	"io"
	"maps"
	"strings"
	"sync"

	"github.com/hashicorp/raft"
)

// FSM is a [raft.FSM]. The zero value is ready for use.
type FSM struct {
	mu    sync.RWMutex // Guards texts.
	texts map[string]string
}

// Get returns a note's text.
func (f *FSM) Get(name string) string {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return f.texts[name]
}

// Apply runs a command of the form NAME=TEXT. It returns the note's new length, or an error.
func (f *FSM) Apply(log *raft.Log) any {
	name, text, ok := strings.Cut(string(log.Data), "=")
	if !ok {
		return errors.New("a command must be NAME=TEXT")
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.texts == nil {
		f.texts = map[string]string{}
	}
	f.texts[name] += text
	return len(f.texts[name])
}

// Snapshot copies the map, and shares its strings.
func (f *FSM) Snapshot() (raft.FSMSnapshot, error) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return snapshot(maps.Clone(f.texts)), nil
}

// Restore replaces the notes with those of a snapshot.
func (f *FSM) Restore(from io.ReadCloser) error {
	defer from.Close()
	texts := map[string]string{}
	for decoder := gob.NewDecoder(from); ; {
		var n note
		if err := decoder.Decode(&n); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		texts[n.Name] = n.Text
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.texts = texts
	return nil
}

type note struct{ Name, Text string }

type snapshot map[string]string

func (s snapshot) Persist(sink raft.SnapshotSink) error {
	encoder := gob.NewEncoder(sink)
	for name, text := range s {
		if err := encoder.Encode(note{name, text}); err != nil {
			return errors.Join(err, sink.Cancel())
		}
	}
	return sink.Close()
}

func (snapshot) Release() {}
