package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/quorate/quorate/internal/namelist"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode/client"
	"github.com/quorate/quorate/raftnode/internal/verdict"
)

func (a *app) membersCommand() *cobra.Command {
	var (
		stale bool
		role  membership.Role
	)
	cmd := &cobra.Command{
		Use:   "members",
		Short: "List the members, with their roles, health and versions",
		Example: `  quorate members
  quorate members --role voter --json
  quorate members --stale   # works without a quorum`,
		Args: takes(0, 0),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, _ []string) error {
			var options []membership.ReadOption
			if stale {
				options = append(options, membership.Stale())
			}
			if role != 0 && role != membership.Observer {
				options = append(options, membership.ServersOnly())
			}
			roster, err := readWithStaleHint(ctx, a, c, stale, func() (membership.Roster, error) { return c.Members().List(ctx, options...) })
			if err != nil {
				return err
			}
			r := newRosterReport(roster)
			if role != 0 {
				r.Members = slices.DeleteFunc(r.Members, func(m memberReport) bool { return m.Role != role })
			}
			return a.print(r)
		}),
	}
	cmd.Flags().BoolVar(&stale, "stale", false, staleUsage)
	cmd.Flags().Var(parsed[membership.Role]{&role, parseRole}, "role", "list only this `ROLE`: voter, learner or observer")
	return cmd
}

const staleUsage = "read one node's own copy, which needs no quorum and may be out of date"

func parseRole(text string) (role membership.Role, err error) {
	if role.UnmarshalText([]byte(text)) != nil || role == 0 {
		return 0, errors.New("use voter, learner or observer")
	}
	return role, nil
}

type rosterReport struct {
	Version   uint64          `json:"version"`
	Joint     bool            `json:"joint"`
	Leader    string          `json:"leader"`
	Members   []memberReport  `json:"members"`
	Goal      []targetReport  `json:"goal"`
	Placement placementReport `json:"placement"`
	// Protocol, Machine and MachineVersion are the cluster's. MachineVersion is nil if the server
	// that answered does not report it.
	Protocol       int    `json:"protocol"`
	Machine        string `json:"machine"`
	MachineVersion *int   `json:"machine_version"`
	// HeldBackBy names the servers that lack a version which another has.
	HeldBackBy []string `json:"held_back_by"`

	// upgrade says which versions the cluster runs, and how far an upgrade has come.
	upgrade []string
	// pending lists the requested changes of membership that have not taken effect yet.
	pending []targetReport
	// working says that a majority of the voters is healthy. If not, no lease can expire, so an
	// observer that has one may have died.
	working bool
}

type placementReport struct {
	Preferred  []string `json:"preferred"`
	LastResort []string `json:"last_resort"`
	Unmet      string   `json:"unmet"`
}

type memberReport struct {
	Name                    string            `json:"name"`
	ID                      string            `json:"id"`
	Role                    membership.Role   `json:"role"`
	Address                 string            `json:"address"`
	Healthy                 bool              `json:"healthy"`
	Lag                     *uint64           `json:"lag"`
	LastContactSeconds      *float64          `json:"last_contact_seconds"`
	LagIsLowerBound         bool              `json:"lag_is_lower_bound"`
	LastContactIsLowerBound bool              `json:"last_contact_is_lower_bound"`
	Zone                    string            `json:"zone"`
	Tags                    map[string]string `json:"tags"`
	Build                   string            `json:"build"`
	Library                 string            `json:"library"`
	Protocol                int               `json:"protocol"`
	Machine                 string            `json:"machine"`
	MachineVersion          int               `json:"machine_version"`
	ChangingDisk            bool              `json:"changing_disk"`
	Lease                   string            `json:"lease,omitempty"`
}

type targetReport struct {
	Name  string          `json:"name"`
	Role  membership.Role `json:"role"`
	After []string        `json:"after"`
}

func newRosterReport(roster membership.Roster) rosterReport {
	r := rosterReport{
		Version: roster.Version, Joint: roster.Joint, Leader: roster.Leader,
		Members: each(roster.Members, func(m membership.Member) memberReport { return newMemberReport(m, roster.Leader) }),
		Goal:    each(roster.Goal, newTargetReport),
	}
	r.addVersions(roster)
	r.Placement = placementReport{append([]string{}, roster.Placement.Preferred...), append([]string{}, roster.Placement.LastResort...), roster.Placement.Unmet}
	margin := 0
	for _, m := range r.Members {
		if m.Role == membership.Voter && m.Healthy {
			margin++
		} else if m.Role == membership.Voter {
			margin--
		}
	}
	r.working = margin > 0 || roster.Joint && roster.Leader != "" // A joint roster does not say which majorities count.
	for _, t := range r.Goal {
		if !slices.ContainsFunc(r.Members, func(m memberReport) bool { return m.Name == t.Name && m.Role == t.Role }) {
			r.pending = append(r.pending, t)
		}
	}
	return r
}

func (r *rosterReport) addVersions(roster membership.Roster) {
	cluster := &wire.Versions{Protocol: uint32(roster.Protocol), Machine: roster.Machine, MachineVersion: uint32(roster.MachineVersion)}
	running := "The cluster runs protocol 1. The server that answered runs v0.1.0, and does not report the machine's versions."
	if r.Protocol = max(roster.Protocol, 1); roster.Protocol != 0 {
		r.Machine, r.MachineVersion, running = roster.Machine, &roster.MachineVersion, verdict.DescribeVersions(cluster)
	}
	upgrade := verdict.UpgradeOf(cluster, roster.Members)
	r.HeldBackBy, r.upgrade = append([]string{}, upgrade.Behind...), append([]string{running}, upgrade.Notes...)
	if upgrade.Command != "" {
		r.upgrade = append(r.upgrade, "  "+upgrade.Command)
	}
}

func newMemberReport(m membership.Member, leader string) memberReport {
	r := memberReport{
		Name: m.Name, ID: m.ID.String(), Role: m.Role, Address: m.Address, Healthy: m.Healthy,
		Zone: m.Zone, Tags: map[string]string{}, ChangingDisk: m.ChangingDisk,
		Build: m.Build, Library: m.Library, Protocol: m.Protocol, Machine: m.Machine, MachineVersion: m.MachineVersion,
	}
	if m.Lease != 0 {
		r.Lease = m.Lease.String()
	}
	if leader != "" && m.Role != membership.Observer { // Only a leader measures lag and contact.
		r.Lag, r.LastContactSeconds = new(m.Lag), new(seconds(m.LastContact))
		r.LagIsLowerBound, r.LastContactIsLowerBound = m.LagIsLowerBound, m.LastContactIsLowerBound
	}
	maps.Copy(r.Tags, m.Tags)
	return r
}

func newTargetReport(t membership.Target) targetReport {
	return targetReport{t.Name, t.Role, append([]string{}, t.After...)}
}

// seconds returns d in seconds, truncated to the millisecond. The JSON output shows every duration
// this way.
func seconds(d time.Duration) float64 { return float64(d.Milliseconds()) / 1000 }

// duration formats a number of seconds, as returned by [seconds], for people.
func duration(seconds float64) string {
	return time.Duration(seconds * float64(time.Second)).Round(time.Millisecond).String()
}

// atLeast marks a figure that is only a lower bound.
func atLeast(lowerBound bool, figure string) string {
	if lowerBound {
		return ">=" + figure
	}
	return figure
}

func (r rosterReport) lines() []string {
	rows := [][]string{{"NAME", "ROLE", "HEALTH", "ADDRESS", "ZONE", "LAG", "CONTACT", "BUILD", "PROTOCOL", "MACHINE", "ID"}}
	members := slices.Clone(r.Members)
	slices.SortStableFunc(members, func(a, b memberReport) int { return a.rank() - b.rank() })
	for _, m := range members {
		role, health, lag, contact := m.Role.String(), "unknown", "", ""
		if m.Lag != nil {
			health, lag = m.health(), atLeast(m.LagIsLowerBound, strconv.FormatUint(*m.Lag, 10))
			contact = atLeast(m.LastContactIsLowerBound, duration(*m.LastContactSeconds))
		}
		if m.Role == membership.Observer && (r.working || !m.Healthy) {
			health = m.health()
		}
		if m.Name == r.Leader {
			role, contact = role+", leader", ""
		}
		if slices.Contains(r.Placement.Preferred, m.Name) {
			role += ", preferred"
		} else if slices.Contains(r.Placement.LastResort, m.Name) {
			role += ", last resort"
		}
		if m.ChangingDisk {
			role += ", changing disk"
		}
		machine := ""
		if m.MachineVersion > 0 {
			machine = strconv.Itoa(m.MachineVersion)
		}
		rows = append(rows, []string{m.Name, role, health, m.Address, m.Zone, lag, contact, m.Build, strconv.Itoa(m.Protocol), machine, m.ID})
	}

	notes := r.troubles()
	if r.Placement.Unmet != "" {
		notes = append(notes, r.Placement.Unmet)
	}
	if r.Joint {
		notes = append(notes, "A change of voters is in progress (joint configuration).")
	}
	if len(r.pending) > 0 {
		notes = append(notes, "Still to come: "+describeGoal(r.pending)+`. "quorate ops" says why.`)
	}
	return slices.Concat(table(rows), []string{""}, notes, r.upgrade)
}

// troubles says what is wrong with the listed members, and what to do.
func (r rosterReport) troubles() (notes []string) {
	var unhealthy []string
	down := 0
	for _, m := range r.Members {
		if !m.Healthy && m.Role == membership.Observer {
			down++
		} else if !m.Healthy {
			unhealthy = append(unhealthy, m.Name)
		}
	}
	const more = ` "quorate status" says more.`
	switch {
	case r.Leader == "":
		notes = append(notes, "The node that answered knows no leader. If that lasts, the quorum is lost: start the voters that are down."+more)
	case !r.working:
		notes = append(notes, "No majority of the voters is healthy: start those that are down, and check the disks of the others."+more)
	case len(unhealthy) > 0:
		notes = append(notes, "Unhealthy: "+strings.Join(unhealthy, ", ")+
			`. Start each, or check its disk and network; if its machine is gone, "quorate replace OLD NEW".`+more)
	}
	if down > 0 {
		notes = append(notes, fmt.Sprintf(`Observers down: %d. Start each, or drop it with "quorate remove NAME".`, down))
	}
	return notes
}

// rank orders the table: the servers, the observers that are down, and then the other observers.
func (m memberReport) rank() int {
	switch {
	case m.Role != membership.Observer:
		return 0
	case !m.Healthy:
		return 1
	}
	return 2
}

func (m memberReport) health() string {
	if m.Healthy {
		return "healthy"
	}
	if m.Role == membership.Observer {
		return "down"
	}
	return "unhealthy"
}

func describeGoal(targets []targetReport) string {
	return strings.Join(each(targets, func(t targetReport) string {
		text := t.Name + " as a " + t.Role.String()
		if t.Role == 0 {
			text = t.Name + " gone"
		}
		if len(t.After) > 0 {
			text += " (after " + strings.Join(t.After, ", ") + ")"
		}
		return text
	}), "; ")
}

func (a *app) transferCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "transfer NAME",
		Short:   "Make a voter the leader",
		Example: "  quorate transfer app-2",
		Args:    takes(1, 1),
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			seen := a.fetchRosterIfSlow(ctx, c)
			err := c.Members().Transfer(ctx, args[0])
			if view := seen(); err != nil && view != nil && view.Leader != "" {
				return fmt.Errorf("%w\nonly a voter that is answering and caught up can take over", err)
			}
			if err != nil {
				return err
			}
			// The leadership transfer has succeeded. The roster is read only to print the name as
			// the cluster spells it, and to say if the policy will undo the transfer.
			roster, _ := c.Members().List(ctx, membership.Stale(), membership.ServersOnly())
			name := properName(roster, args[0])
			if p := roster.Placement; slices.Contains(p.LastResort, name) || len(p.Preferred) > 0 && p.Preferred[0] != name {
				a.tell(`quorate: the policy may move leadership to a voter that it prefers; see "quorate policy"`)
			}
			return a.print(leaderReport{name})
		}),
	}
}

// properName returns the name of the member whose name or UUID was typed, as the roster spells it.
// If no member matches, it returns typed unchanged.
func properName(roster membership.Roster, typed string) string {
	name, _ := membership.ParseName(typed)
	id, _ := membership.ParseID(typed)
	for _, m := range roster.Members {
		if own, err := membership.ParseName(m.Name); m.ID == id || err == nil && own.Key() == name.Key() {
			return m.Name
		}
	}
	return typed
}

type leaderReport struct {
	Leader string `json:"leader"`
}

func (r leaderReport) lines() []string { return []string{r.Leader + " leads"} }

func (a *app) canStopCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "can-stop NAME...",
		Short: "Say whether the cluster could do without some members",
		Long: `Say whether a healthy majority of the voters would be left if the named members
all stopped now, and exit with 1 if not. It is only a check, and does not keep
anyone from stopping another member.`,
		Example: "  quorate can-stop app-1 && systemctl restart app",
		Args: func(cmd *cobra.Command, args []string) error {
			names := splitList(args...)
			return takes(1, len(names))(cmd, names)
		},
		RunE: a.withClient(func(ctx context.Context, c *client.Client, args []string) error {
			safe, reason, err := c.Members().CanStop(ctx, splitList(args...)...)
			if errors.Is(err, membership.ErrUnknownMember) && slices.ContainsFunc(splitList(args...), func(name string) bool { return namelist.Parts(name) != nil }) {
				err = fmt.Errorf("%w\nseparate several names with commas, and leave out quotation marks and brackets", err)
			}
			if err == nil && (safe || a.json) {
				err = a.print(safetyReport{safe, reason})
			}
			if err == nil && !safe {
				err = errors.New("not safe: " + reason)
			}
			return err
		}),
	}
}

type safetyReport struct {
	Safe   bool   `json:"safe"`
	Reason string `json:"reason"`
}

func (r safetyReport) lines() []string { return []string{"safe: " + r.Reason} }
