package membersvc

import (
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"

	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/membership"
)

// ObserverMatches is the result of a search: the observers that are down and then the others, each
// group in the order of their name keys.
type ObserverMatches struct{ found []observer }

// Len returns the number of matches.
func (m ObserverMatches) Len() int { return len(m.found) }

// Members returns the matches from index i up to, and not including, j.
func (m ObserverMatches) Members(i, j int) (members []membership.Member) {
	for _, o := range m.found[i:j] {
		members = append(members, listed(o.encode()))
	}
	return members
}

// SearchObservers finds the observers that have text in their name, their zone or a tag (written
// key=value), or at the start of their ID. Case, accents and Unicode forms make no difference. If
// the first word of text is "down" or "live", it also finds those in that state that match the rest.
// Like [Service.Summary], it reads only memory.
func (s *Service) SearchObservers(text string) ObserverMatches {
	s.mu.Lock()
	all := slices.AppendSeq(make([]observer, 0, len(s.observers.byKey)), maps.Values(s.observers.byKey))
	s.mu.Unlock()

	sought := strings.TrimSuffix(strings.TrimSpace(searchForm(text)), ".") // As in a name's key.
	if id, err := membership.ParseID(text); err == nil && slices.ContainsFunc(all, func(o observer) bool { return o.id() == id }) {
		sought = id.String()
	}
	state, rest, _ := strings.Cut(sought, " ")
	found := slices.DeleteFunc(all, func(o observer) bool {
		inState := state == "down" && !o.up() || state == "live" && o.up()
		return !o.mentions(sought) && (!inState || !o.mentions(strings.TrimSpace(rest)))
	})
	slices.SortFunc(found, func(a, b observer) int {
		switch {
		case a.up() == b.up():
			return strings.Compare(a.key(), b.key())
		case a.up():
			return 1
		}
		return -1
	})
	return ObserverMatches{found}
}

// mentions reports whether text, which is in its [searchForm], is part of the observer's description.
func (o observer) mentions(text string) bool {
	in := func(s string) bool { return strings.Contains(searchForm(s), text) }
	inTag := func(tag *wire.Tag) bool { return in(tag.GetKey() + "=" + tag.GetValue()) }
	// Text shorter than 8 bytes would match some IDs by chance.
	return text == "" || in(o.name()) || in(o.GetClaim().GetZone()) || slices.ContainsFunc(o.GetClaim().GetTags(), inTag) ||
		len(text) >= 8 && strings.HasPrefix(o.id().String(), text)
}

// plainLetters replaces the Latin letters whose stroke or ligature Unicode does not decompose.
var plainLetters = strings.NewReplacer("ø", "o", "ł", "l", "đ", "d", "ð", "d", "ħ", "h", "ŧ", "t", "ı", "i", "æ", "ae", "œ", "oe")

// searchForm folds case and compatibility forms, and drops accents and invisible characters. It is
// looser than a name's key, and is never stored: "José" and "Jose" are different members.
func searchForm(s string) string {
	if !strings.ContainsFunc(s, func(r rune) bool { return r >= utf8.RuneSelf }) {
		return strings.ToLower(s)
	}
	bare := strings.Map(func(r rune) rune {
		if unicode.In(r, unicode.Mn, unicode.Cf) {
			return -1
		}
		return unicode.ToLower(r) // Package cases swaps the two cases of Cherokee.
	}, norm.NFKD.String(cases.Fold().String(norm.NFKD.String(s))))
	return plainLetters.Replace(norm.NFC.String(bare))
}
