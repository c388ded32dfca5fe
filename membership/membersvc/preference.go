package membersvc

import (
	"cmp"
	"slices"
	"strings"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/membership/internal/protocol"
)

// preferenceProtocol is the first protocol at which the policy can say where the leader should be.
const preferenceProtocol = 2

// maxSelectors is the most items that one of the policy's lists may have.
const maxSelectors = protocol.MaxVoters + protocol.MaxLearners

// preference is the policy's rules for the leader, parsed. Parsing depends on this build's Unicode
// tables, so Apply must not use it.
type preference struct {
	// preferred has the members and then the zones, the most preferred first.
	preferred, lastResort []selector
}

// selector is one item of the policy's lists: a zone, or a member's name or UUID.
type selector struct {
	// text is the item as it was typed, and key the form in which it is compared.
	text, key string
	zone      bool
}

func preferenceOf(p protocol.Policy) preference {
	return preference{append(selectors(p.LeaderMembers, false), selectors(p.LeaderZones, true)...), selectors(p.LastResort, false)}
}

func selectors(list string, zone bool) (all []selector) {
	for text := range strings.SplitSeq(list, ",") {
		if text = strings.TrimSpace(text); text != "" {
			all = append(all, selector{text, selectorKey(text), zone})
		}
	}
	return all
}

// selectorKey returns a string that is equal for every spelling of a name, a zone or a UUID.
func selectorKey(text string) string {
	if id, ok := protocol.ParseUUID(text); ok {
		return id.String()
	}
	name, _ := membership.ParseName(text) // A zone need not be a valid name.
	return cmp.Or(name.Key(), text)
}

func (p preference) all() []selector { return slices.Concat(p.preferred, p.lastResort) }

func (sel selector) sameAs(other selector) bool {
	return sel.key == other.key && sel.zone == other.zone
}

func (sel selector) selects(m *member, st *seat) bool {
	if sel.zone {
		return sel.key == selectorKey(st.zone)
	}
	return sel.key == m.key || sel.key == m.id.String()
}

// priorities returns the priority that the policy gives each seat, or nil if it has no preference.
func (s *state) priorities() rsm.Priorities {
	p := preferenceOf(s.policy)
	if len(p.preferred)+len(p.lastResort) == 0 {
		return nil
	}
	priorities := rsm.Priorities{}
	for m, st := range s.seats() {
		selects := func(sel selector) bool { return sel.selects(m, st) }
		if slices.ContainsFunc(p.lastResort, selects) {
			priorities[st.id] = rsm.LastResort
		} else if i := slices.IndexFunc(p.preferred, selects); i >= 0 {
			priorities[st.id] = rsm.Priority(len(p.preferred) - i)
		}
	}
	return priorities
}

// checkPreference validates the policy's lists without looking at the state.
func checkPreference(policy protocol.Policy) error {
	for _, list := range []string{policy.LeaderMembers, policy.LeaderZones, policy.LastResort} {
		if n := len(selectors(list, false)); n > maxSelectors {
			return rsm.Errorf(rsm.ErrLimit, "the policy has a list of %d members or zones, and the limit is %d", n, maxSelectors)
		}
	}
	p := preferenceOf(policy)
	for _, sel := range p.all() {
		if err := sel.check(); err != nil {
			return err
		}
		if slices.ContainsFunc(p.preferred, sel.sameAs) && slices.ContainsFunc(p.lastResort, sel.sameAs) {
			return rsm.Errorf(rsm.ErrInvalid, "%s cannot be both a preferred leader and a last resort", quote(sel.text))
		}
	}
	return nil
}

func (sel selector) check() (err error) {
	if sel.zone {
		return protocol.CheckLine("the zone", sel.text, maxZoneBytes)
	}
	if _, isID := protocol.ParseUUID(sel.text); !isID {
		_, err = membership.ParseName(sel.text)
	}
	return err
}

// checkMatches refuses a policy that adds a name or a zone which no server has, or can be expected to
// have. That is most likely a typing error, which would otherwise show only at the next failover.
func (s *state) checkMatches(policy protocol.Policy) error {
	present := preferenceOf(s.policy).all()
	for _, sel := range preferenceOf(policy).all() {
		expected := slices.ContainsFunc(s.members, func(m *member) bool { return m.wanted() && !m.seated() && (sel.zone || sel.key == m.key) })
		switch {
		case policy.Open, expected, len(s.seatsWhere(sel.selects)) > 0, slices.ContainsFunc(present, sel.sameAs):
		case sel.zone:
			return rsm.Errorf(rsm.ErrInvalid, "no voter or learner is in the zone %s; %s", quote(sel.text), s.describeZones())
		default:
			return rsm.Errorf(membership.ErrUnknownMember, "%s is not a voter or a learner; those are %s", quote(sel.text), s.seatNames(s.seatsWhere(anySeat)))
		}
	}
	return nil
}

func (s *state) describeZones() string {
	var zones []string
	for _, st := range s.seats() {
		if st.zone != "" && !slices.Contains(zones, st.zone) {
			zones = append(zones, st.zone)
		}
	}
	if len(zones) == 0 {
		return "none has been started with a zone"
	}
	return "their zones are " + quote(zones...)
}
