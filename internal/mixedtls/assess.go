package mixedtls

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/quorate/quorate/internal/wire"
)

const (
	// MaxCallers is how many callers a node reports, and how many a [Migration] lists.
	MaxCallers = 20
	// QuietPeriod is how long no node may have had a plaintext connection before the last step is called
	// safe. It covers a client that is between two connections, or that runs every few seconds.
	QuietPeriod = time.Minute
)

// Finding is what one node knows of a voter or learner, which may be itself.
type Finding struct {
	Name, Address string
	Accepts       string
	// Report is set if Accepts is [Both]. Failure says why Accepts is [Unknown], or why the node itself
	// cannot reach a peer.
	Report  *wire.PlaintextReport
	Failure string
}

// CallerKey is what the connections of one caller have in common.
type CallerKey struct{ kind, name, host string }

// Key identifies the caller of a connection from address.
func Key(kind, name, address string) CallerKey {
	host, _, _ := net.SplitHostPort(address)
	return CallerKey{kind, name, host}
}

// Assess merges one node's findings about every voter and learner. If that node is not a member, it
// knows only of itself, and the result is never safe.
func Assess(findings []Finding, member bool) *Migration {
	m := &Migration{Callers: []Caller{}}
	var quiet []int
	for _, f := range findings {
		m.Nodes = append(m.Nodes, Node{f.Name, f.Accepts, cmp.Or(f.Failure, f.Report.GetRefusal())})
		if f.Report != nil {
			m.Connections += int(f.Report.GetConnections())
			m.MoreCallers = m.MoreCallers || f.Report.GetMore()
			quiet = append(quiet, seconds(f.Report.GetQuiet()))
		}
	}
	slices.SortStableFunc(m.Nodes, func(a, b Node) int { return strings.Compare(a.Name, b.Name) })
	if len(quiet) > 0 {
		m.QuietSeconds = slices.Min(quiet)
	}
	if m.Callers = append(m.Callers, callers(findings)...); len(m.Callers) > MaxCallers {
		m.Callers, m.MoreCallers = m.Callers[:MaxCallers], true
	}
	if m.WaitingFor = m.obstacles(); !member {
		m.WaitingFor = "this node to join the cluster; ask a member instead"
	}
	m.Safe = m.WaitingFor == ""
	return m
}

// callers lists each caller once: those that are connected, and then those that were seen last.
func callers(findings []Finding) (all []Caller) {
	for _, f := range findings {
		for _, reported := range f.Report.GetCallers() {
			c := decodeCaller(reported)
			if i := slices.IndexFunc(findings, func(f Finding) bool { return c.Name == f.Name || c.Name == f.Address }); c.Kind == Server && i >= 0 {
				if !c.Connected {
					continue // The list of nodes says what this member does now.
				}
				c.Name = findings[i].Name
			}
			all = append(all, c)
		}
	}
	age := func(c Caller) int {
		if c.Connected {
			return -1
		}
		return c.IdleSeconds
	}
	slices.SortFunc(all, func(a, b Caller) int {
		return cmp.Or(cmp.Compare(age(a), age(b)), strings.Compare(a.Name, b.Name), strings.Compare(a.Address, b.Address))
	})
	listed := map[CallerKey]bool{}
	return slices.DeleteFunc(all, func(c Caller) bool {
		key := Key(c.Kind, c.Name, c.Address)
		repeated := listed[key]
		listed[key] = true
		return repeated
	})
}

// obstacles says what must happen before the nodes can stop accepting plaintext, or returns "".
func (m *Migration) obstacles() string {
	var plain, silent, refused, all []string
	for _, n := range m.Nodes {
		switch name := fmt.Sprintf("%q", n.Name); {
		case n.Accepts == Plaintext:
			plain = append(plain, name)
		case n.Accepts == Unknown:
			silent = append(silent, name)
		case n.Problem != "":
			refused = append(refused, name)
		}
	}
	add := func(names []string, what string) {
		if len(names) > 0 {
			all = append(all, strings.Join(names, ", ")+what)
		}
	}
	add(plain, " to accept TLS")
	add(silent, " to answer")
	add(refused, " to connect to every peer")
	switch {
	case m.Connections == 1:
		all = append(all, "1 plaintext connection to close")
	case m.Connections > 1:
		all = append(all, fmt.Sprint(m.Connections, " plaintext connections to close"))
	case len(all) == 0 && duration(m.QuietSeconds) < QuietPeriod:
		return fmt.Sprintf("a minute without plaintext, of which %v have passed", duration(m.QuietSeconds))
	}
	return strings.Join(all, "; ")
}
