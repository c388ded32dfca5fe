package monitor

import (
	"cmp"
	"fmt"
	"strings"
	"time"
)

// Part identifies a method of the user's machine, or a hook of the node's Config.
type Part int

// The parts are ordered by how likely each is to be blocking the others, most likely first.
const (
	Apply Part = iota
	LeaseEnded
	AfterCommit
	Describe
	Sync
	Snapshot
	Restore
	Load
	Persist
	Lead
	Query
	Check
	Authorize
	Dial
	LookupHost
	parts
)

func (p Part) String() string {
	name := [parts]string{"Apply", "LeaseEnded", "AfterCommit hook", "Describe", "Sync", "Snapshot", "Restore", "Load", "Persist", "Lead", "Query", "Check", "Authorize", "Dial", "LookupHost"}[p]
	if p >= Authorize {
		return "the program's " + name + " hook"
	}
	return "the machine's " + name
}

// OnApplier reports whether the node applies nothing while the part runs.
func (p Part) OnApplier() bool { return p <= Load }

// warnsIfSlow is false for Apply and AfterCommit, which the applier reports with their command, and
// for Load and Restore, whose time grows with the state.
func (p Part) warnsIfSlow() bool { return p != Apply && p != AfterCommit && p != Load && p != Restore }

// Subject says what a part was called for. Any field may be empty.
type Subject struct {
	// Note says what kind of thing it is. The default, for one with an Index, is a command.
	Note string
	// Detail is the program's own text, which may name a key.
	Detail string
	// These describe a command in the log.
	Bytes    int
	Index    uint64
	Proposer string
}

func (s Subject) String() string {
	if s.Index == 0 && s.Note == "" {
		return ""
	}
	var text strings.Builder
	text.WriteString(cmp.Or(s.Note, "the command"))
	if s.Detail != "" {
		fmt.Fprintf(&text, " %.200q", s.Detail)
	}
	if s.Bytes > 0 {
		fmt.Fprintf(&text, " (%d bytes)", s.Bytes)
	}
	if s.Index != 0 {
		fmt.Fprintf(&text, " in entry %d, proposed by %s", s.Index, s.Proposer)
	}
	return text.String()
}

// clause returns the subject as the end of a sentence.
func (s Subject) clause() string {
	if text := s.String(); text != "" {
		return ", for " + text
	}
	return ""
}

// Call is a call that is under way.
type Call struct {
	Part    Part
	Subject Subject
	Took    time.Duration
}

// String says that the call has not returned.
func (c Call) String() string {
	return fmt.Sprintf("%v has not returned after %v%s", c.Part, c.Took.Round(SlowAfter), c.Subject.clause())
}

// Awaited returns the call as a phrase that can follow "waiting for".
func (c Call) Awaited() string {
	return fmt.Sprintf("%v to return: it has run for %v%s", c.Part, c.Took.Round(SlowAfter), c.Subject.clause())
}
