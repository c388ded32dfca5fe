package membersvc

import (
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"

	"github.com/quorate/quorate/internal/buildinfo"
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

// SearchObservers finds the observers that match every word of text, in any order. A word matches
// part of a name, a zone, a build or a tag (written key=value), or the start of an ID; "down" and
// "live" match that state. Case, accents and Unicode forms make no difference.
// Like [Service.Summary], it reads only memory.
func (s *Service) SearchObservers(text string) ObserverMatches {
	s.mu.Lock()
	all := slices.AppendSeq(make([]observer, 0, len(s.observers.byKey)), maps.Values(s.observers.byKey))
	s.mu.Unlock()

	words := strings.Fields(searchForm(text))
	for i, word := range words {
		words[i] = strings.TrimSuffix(word, ".") // As in a name's key.
		if id, err := membership.ParseID(word); err == nil && slices.ContainsFunc(all, func(o observer) bool { return o.id() == id }) {
			words[i] = id.String()
		}
	}
	// The whole text is also sought as it is, so "down" finds a live observer named "download".
	phrase := strings.Join(words, " ")
	found := slices.DeleteFunc(all, func(o observer) bool { return !o.matchesAll(words) && !o.mentions(phrase) })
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

func (o observer) matchesAll(words []string) bool {
	return !slices.ContainsFunc(words, func(word string) bool {
		if word == "down" || word == "live" {
			return o.up() != (word == "live")
		}
		return !o.mentions(word)
	})
}

// mentions reports whether text, which is in its [searchForm], is part of the observer's description.
func (o observer) mentions(text string) bool {
	in := func(s string) bool { return strings.Contains(searchForm(s), text) }
	inTag := func(tag *wire.Tag) bool { return in(tag.GetKey() + "=" + tag.GetValue()) }
	if text == "" {
		return true
	}
	tags, build := buildinfo.Split(o.GetClaim().GetTags())
	// Text shorter than 8 bytes would match some IDs by chance.
	return in(o.name()) || in(o.GetClaim().GetZone()) || in(build.Program) || slices.ContainsFunc(tags, inTag) ||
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
