// Package verdict decides what a node tells an operator first: the most serious problem that it
// knows of, and what to do about it. The status page and "quorate status" both show the result.
package verdict

import (
	"fmt"
	"slices"
	"strings"

	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/membership/membersvc"
)

// Tone is a severity. Its value is a CSS class of the status page.
type Tone string

// The tones.
const (
	Good    Tone = "good"
	Busy    Tone = "busy"
	Warning Tone = "warning"
	Bad     Tone = "bad"
	Unknown Tone = "unknown"
)

// Verdict sums up a process's view of its cluster.
type Verdict struct {
	Tone             Tone
	Headline, Detail string
	// Remedies says what an operator should do, in the order in which to try it.
	Remedies []string
}

// String returns the headline and the detail as one text.
func (v Verdict) String() string { return v.Headline + ". " + v.Detail }

// Quorum says whether the cluster can commit, as far as one node knows.
type Quorum int

// The states of the quorum.
const (
	// Electing means that there has been no leader for a moment, or that a new one has yet to hear
	// from the voters.
	Electing Quorum = iota
	// Lost means that no majority of the voters answers, or that none has elected a leader for an
	// election timeout.
	Lost
	// Unhealthy means that a majority answers the leader, but too few of them keep up with its log.
	Unhealthy
	// Healthy means that a majority answers the leader and keeps up.
	Healthy
)

// Facts is what a node knows of itself and of its cluster.
type Facts struct {
	membersvc.Summary
	Quorum Quorum
	// Self is the node's own seat.
	Self rsm.Seat
	// These are as in the node's status.
	Leader, WaitingFor, Warning string
	// HasState says that the node has a copy of the cluster's state. If not, the Summary is empty.
	HasState bool
	// Behind says that the copy is not advancing although the cluster's is, and Diverged that it
	// may differ from the other replicas.
	Behind, Diverged bool
	Removed          bool
	// RefusesClients says that the process is too short of file descriptors to take a new client.
	RefusesClients bool
	// Stopped is why the node has stopped, or nil.
	Stopped error
}

// Current reports whether the node's copy of the state shows the present. Without a quorum no lease
// can expire, so an observer that has died still seems to be live.
func (f Facts) Current() bool { return f.Quorum == Healthy && !f.Behind && !f.Diverged }

const diskStalled = "disk stalled"

// HealthOf describes a server's health in a word or two.
func (f Facts) HealthOf(s membersvc.Server) (Tone, string) {
	switch {
	case f.Leader == "", f.Quorum == Electing && !s.Healthy:
		return Unknown, "unknown"
	case s.Healthy:
		return Good, "healthy"
	case s.Progress.DiskStalled:
		return Bad, diskStalled
	case s.Progress.Answering:
		return Warning, "behind"
	}
	return Bad, "not answering"
}

// Verdict returns the most serious problem, with the lesser problems of the members in its detail.
func (f Facts) Verdict() Verdict {
	waiting := "It is waiting for " + f.WaitingFor + "."
	switch {
	case f.Stopped != nil:
		return Verdict{Bad, "This node has stopped", f.Stopped.Error(), nil}
	case f.Removed:
		return Verdict{Warning, "This node was removed", waiting, []string{"Switch it off, or bring it back with `quorate add NAME`."}}
	case !f.HasState:
		return Verdict{Busy, "This node has yet to join", waiting, nil}
	case f.Diverged:
		return Verdict{Bad, "The replicas have diverged", waiting, []string{"Follow “Replicas have diverged” in docs/recovery.md."}}
	case f.Quorum == Lost && f.Leader == "":
		return Verdict{Bad, "Quorum lost", "No leader, so this node cannot write. " + waiting, f.quorumRemedies()}
	case f.Quorum == Lost:
		return Verdict{Bad, "Quorum lost", "No majority of the voters answers the leader, so nothing can be written. " + f.troubles(), f.quorumRemedies()}
	case f.Quorum == Unhealthy:
		return Verdict{Bad, "No healthy majority: writes are slow or have stopped", f.troubles(), f.majorityRemedies()}
	case f.Leader == "":
		return Verdict{Warning, "No leader: an election is under way", waiting, nil}
	case f.Quorum == Electing:
		return Verdict{Busy, "A new leader is taking over", f.Leader + " has yet to learn the members' health.", nil}
	case f.WaitingFor != "":
		return Verdict{Warning, "This node is not ready", strings.TrimSpace(waiting + " " + f.troubles()), f.memberRemedies()}
	case f.RefusesClients:
		return Verdict{Warning, "This node turns new clients away", strings.TrimSpace("It is short of file descriptors. " + f.troubles()), f.memberRemedies()}
	case len(f.unhealthy()) > 0:
		return Verdict{Warning, "Working, with " + Plural(len(f.unhealthy()), "unhealthy member"), strings.TrimSpace(f.troubles() + " " + f.Placement.Unmet), f.memberRemedies()}
	case f.DownObservers > 0:
		return Verdict{Warning, "Working, with " + f.observersDown(), "Every voter and learner answers and has caught up.", f.memberRemedies()}
	case f.Placement.Unmet != "":
		return Verdict{Warning, "Healthy, but the policy for the leader is not met", f.Placement.Unmet, nil}
	case f.Warning != "":
		return Verdict{Warning, "Healthy, with a warning", "Every member answers and has caught up.", nil}
	case f.Running > 0:
		return Verdict{Busy, "Healthy, with " + Plural(f.Running, "operation") + " running", "Every member answers and has caught up.", nil}
	}
	detail := "Every member answers and has caught up, and the roster meets the goal."
	if len(f.Ended) > 0 && f.Ended[0].State != membership.Done {
		detail = fmt.Sprintf("Every member answers and has caught up. The last operation (%s) was %s.", f.Ended[0].Request, f.Ended[0].State)
	}
	return Verdict{Good, "Healthy", detail, nil}
}

func (f Facts) unhealthy() []membersvc.Server {
	return slices.DeleteFunc(slices.Clone(f.Servers), func(s membersvc.Server) bool { return s.Healthy })
}

// troubles names each unhealthy server, and counts the observers that are down.
func (f Facts) troubles() string {
	var all []string
	for _, s := range f.unhealthy() {
		if _, health := f.HealthOf(s); health == diskStalled {
			all = append(all, "the disk of "+s.Name+" is stalled, and has not finished a write for an election timeout")
		} else {
			all = append(all, s.Name+" is "+health)
		}
	}
	if f.DownObservers > 0 {
		all = append(all, f.observersDown())
	}
	if len(all) == 0 {
		return ""
	}
	return strings.Join(all, "; ") + "."
}

func (f Facts) observersDown() string {
	return printer.Sprintf("%d of %s down", f.DownObservers, Plural(f.Observers, "observer"))
}

var printer = message.NewPrinter(language.English)

// Plural returns a count and its noun, such as "1 voter" or "1,200 observers".
func Plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return printer.Sprintf("%d %s", n, noun)
}
