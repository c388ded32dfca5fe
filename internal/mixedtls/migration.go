// Package mixedtls decides how far a cluster has moved from plaintext to TLS, from what each node
// reports, and whether it is safe to stop accepting plaintext. It does no I/O.
package mixedtls

import (
	"fmt"
	"time"

	"github.com/quorate/quorate/internal/wire"
)

// What a node accepts.
const (
	Plaintext = "plaintext"
	Both      = "both"
	TLS       = "tls"
	Unknown   = "unknown"
)

// The kinds of caller.
const (
	Server   = "server"
	Observer = "observer"
	Client   = "client"
)

// Migration is public as raftnode.TLSMigration, which documents it.
type Migration struct {
	Safe         bool     `json:"safe"`
	WaitingFor   string   `json:"waiting_for"`
	Nodes        []Node   `json:"nodes"`
	Connections  int      `json:"connections"`
	QuietSeconds int      `json:"quiet_seconds"`
	Callers      []Caller `json:"callers"`
	MoreCallers  bool     `json:"more_callers"`
}

// Node is public as raftnode.TLSNode, which documents it.
type Node struct {
	Name    string `json:"name"`
	Accepts string `json:"accepts"`
	Problem string `json:"problem"`
}

// Caller is public as raftnode.PlaintextCaller, which documents it.
type Caller struct {
	Kind        string `json:"kind"`
	Name        string `json:"name"`
	Address     string `json:"address"`
	Connected   bool   `json:"connected"`
	IdleSeconds int    `json:"idle_seconds"`
}

// Summary says whether the last step is safe, for people.
func (m *Migration) Summary() string {
	if m.Safe {
		return fmt.Sprintf("safe to finish: nobody has used plaintext for %v", duration(m.QuietSeconds))
	}
	return "not safe to finish: waiting for " + m.WaitingFor
}

// Seen says when the caller was last connected, for people.
func (c Caller) Seen() string {
	if c.Connected {
		return "connected"
	}
	return fmt.Sprint(duration(c.IdleSeconds), " ago")
}

func duration(seconds int) time.Duration { return time.Duration(seconds) * time.Second }
func seconds(nanoseconds int64) int      { return int(time.Duration(nanoseconds) / time.Second) }

// Encode returns m as a node sends it. Nil stays nil.
func Encode(m *Migration) *wire.TLSMigration {
	if m == nil {
		return nil
	}
	report := &wire.PlaintextReport{More: m.MoreCallers, Connections: uint32(m.Connections), Quiet: int64(duration(m.QuietSeconds))}
	for _, c := range m.Callers {
		report.Callers = append(report.Callers, &wire.PlaintextCaller{
			Kind: c.Kind, Name: c.Name, Address: c.Address, Connected: c.Connected, Idle: int64(duration(c.IdleSeconds)),
		})
	}
	w := &wire.TLSMigration{WaitingFor: m.WaitingFor, Plaintext: report}
	for _, n := range m.Nodes {
		w.Nodes = append(w.Nodes, &wire.TLSNode{Name: n.Name, Accepts: n.Accepts, Problem: n.Problem})
	}
	return w
}

// Decode undoes [Encode].
func Decode(w *wire.TLSMigration) *Migration {
	if w == nil {
		return nil
	}
	report := w.GetPlaintext()
	m := &Migration{
		Safe: w.GetWaitingFor() == "", WaitingFor: w.GetWaitingFor(), Callers: []Caller{},
		Connections: int(report.GetConnections()), QuietSeconds: seconds(report.GetQuiet()), MoreCallers: report.GetMore(),
	}
	for _, n := range w.GetNodes() {
		m.Nodes = append(m.Nodes, Node{n.GetName(), n.GetAccepts(), n.GetProblem()})
	}
	for _, c := range report.GetCallers() {
		m.Callers = append(m.Callers, decodeCaller(c))
	}
	return m
}

func decodeCaller(c *wire.PlaintextCaller) Caller {
	return Caller{c.GetKind(), c.GetName(), c.GetAddress(), c.GetConnected(), seconds(c.GetIdle())}
}
