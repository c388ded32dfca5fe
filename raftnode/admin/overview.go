package admin

import (
	"fmt"
	"maps"
	"math"
	"net/http"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/membership/membersvc"
	"github.com/quorate/quorate/raftnode/internal/verdict"
	"github.com/quorate/quorate/raftnode/internal/vitals"
)

// maxOperations is how many running operations the page lists.
const maxOperations = 20

// overview is the data for a node's status page. Its methods are pure, and the template
// calls them.
type overview struct {
	reading
	Directory observerPage
}

func newOverview(r *http.Request, now reading) overview {
	o := overview{reading: now}
	if o.HasState {
		o.Directory = pageOf(o.SearchObservers, r.URL.Query())
	}
	return o
}

// Verdict returns the page's headline, and the remedies.
func (o overview) Verdict() verdict.Verdict { return o.Facts.Verdict() }

// HasCluster reports whether the node knows of a cluster.
func (o overview) HasCluster() bool { return o.ClusterID != uuid.Nil }

// QuorumLost reports whether no majority of the voters answers.
func (o overview) QuorumLost() bool { return o.Quorum == verdict.Lost }

// LiveObservers counts the observers that have a lease.
func (o overview) LiveObservers() int { return o.Observers - o.DownObservers }

// Voters returns each voter's health, as the CSS class with which the page colours it.
func (o overview) Voters() []verdict.Tone {
	var tones []verdict.Tone
	for _, m := range o.Servers {
		if m.Role == membership.Voter {
			tones = append(tones, o.server(m).Tone)
		}
	}
	return tones
}

// LeaderChanges returns how many changes of leader the node has seen.
func (o overview) LeaderChanges() int { return int(o.Meters.LeaderChanges.Load()) }

// Learners counts the learners.
func (o overview) Learners() int { return o.count(membership.Learner) }

// vitalZones returns the zones whose loss would leave no healthy majority. There are none if
// no zones are set, or during a joint configuration.
func (o overview) vitalZones() []string {
	healthy, in := 0, map[string]int{}
	for _, m := range o.Servers {
		if m.Role == membership.Voter && m.Healthy {
			healthy++
			in[m.Zone]++
		}
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(in)), func(zone string) bool {
		return zone == "" || o.Joint || healthy-in[zone] > o.count(membership.Voter)/2
	})
}

// Listed returns the running membership operations that the page shows: the first maxOperations.
func (o overview) Listed() []vitals.Operation {
	return o.Operations[:min(len(o.Operations), maxOperations)]
}

// zone is the rows for one zone (a failure domain) in the status page's table of members.
type zone struct {
	Name    string
	Servers []server
	// Vital is set if the cluster can survive the loss of any one voter, but not of this whole
	// zone.
	Vital bool
}

// Rows counts the zone's rows in the table. A server's tags have a row of their own.
func (z zone) Rows() (n int) {
	for _, s := range z.Servers {
		n += 1 + min(len(s.Tags), 1)
	}
	return n
}

// server is a row in the table of members.
type server struct {
	membership.Member
	Tone   verdict.Tone
	Health string
	// Goal describes the change that is still pending for this member, if any.
	Goal string
	// Preference says how the policy wants this member to lead, if it says anything.
	Preference string
	// Observed is set if there is a leader, which is what measures a member's health and lag.
	Observed bool
}

// Zones groups the members by zone. A last group holds the members that the cluster has been asked
// to add, and that have not joined yet.
func (o overview) Zones() []zone {
	byName, inRoster := map[string][]server{}, map[string]bool{}
	for _, m := range o.Servers {
		byName[m.Zone], inRoster[m.Name] = append(byName[m.Zone], o.server(m)), true
	}
	var zones []zone
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		title := name
		if name == "" && len(byName) > 1 {
			title = "No zone"
		}
		zones = append(zones, zone{title, byName[name], o.Tolerance > 0 && slices.Contains(o.vitalZones(), name)})
	}
	expected := zone{Name: "Expected"}
	for _, target := range o.Goal {
		if !inRoster[target.Name] {
			m := membership.Member{Name: target.Name}
			expected.Servers = append(expected.Servers, server{Member: m, Tone: verdict.Unknown, Health: "not joined", Goal: o.goal(m)})
		}
	}
	if len(expected.Servers) > 0 {
		zones = append(zones, expected)
	}
	return zones
}

func (o overview) server(m membersvc.Server) server {
	s := server{Member: m.Member, Goal: o.goal(m.Member), Observed: o.Leader != ""}
	s.Tone, s.Health = o.HealthOf(m)
	if slices.Contains(o.Placement.Preferred, m.Name) {
		s.Preference = "preferred"
	} else if slices.Contains(o.Placement.LastResort, m.Name) {
		s.Preference = "last resort"
	}
	return s
}

func (o overview) goal(m membership.Member) string {
	i := slices.IndexFunc(o.Goal, func(t membership.Target) bool { return t.Name == m.Name })
	if i < 0 {
		return ""
	}
	target := o.Goal[i]
	text := fmt.Sprint("becomes a ", target.Role)
	switch {
	case target.Role == m.Role && m.ChangingDisk:
		return "moves to a new disk"
	case target.Role == m.Role:
		return ""
	case target.Role == 0:
		text = "leaves"
	case m.Role == 0:
		text = fmt.Sprint("joins as a ", target.Role)
	}
	if len(target.After) > 0 {
		text += ", waiting for " + strings.Join(target.After, ", ")
	}
	return text
}

// Charts draws the node's recent history of leases and commands.
func (o overview) Charts() []chart {
	return []chart{
		draw("Live leases", "", o.History, func(_, s vitals.Sample) float64 { return float64(s.LiveLeases) }),
		draw("Overdue leases", "", o.History, func(_, s vitals.Sample) float64 { return float64(s.OverdueLeases) }),
		draw("Commands sent here", "/s", o.History, func(before, s vitals.Sample) float64 {
			return float64(s.Proposals-before.Proposals) / s.At.Sub(before.At).Seconds()
		}),
		draw("Mean command latency", "ms", o.History, func(before, s vitals.Sample) float64 {
			if s.Proposals == before.Proposals {
				return math.NaN() // Commands may be waiting, so this is not a latency of zero.
			}
			return 1000 * (s.ProposalSeconds - before.ProposalSeconds) / float64(s.Proposals-before.Proposals)
		}),
	}
}
