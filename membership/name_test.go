package membership

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"unicode"
)

const someID = "4f1c2a9e-7b3d-4e58-9a60-0c5d8e7f1b24"

// spellings holds, in each row, the spellings of a different name.
var spellings = [][]string{
	{"WIN-APP02", "win-app02", " Win-App02.\n", "ＷＩＮ－ＡＰＰ０２．"},
	{"rack 7 left", "RACK 7 LEFT", "rack\u00a07 left"},
	{"db_1", "DB_1"},
	{"Straße", "STRASSE", "strasse", "STRAẞE"},
	{"caf\u00e9", "cafe\u0301", "CAF\u00c9"},
	{"cafe"},
	{"ΟΔΟΣ", "οδος", "οδοσ"},
	// Folding knows no locale, so the Turkish letters are names of their own.
	{"ISI", "isi"},
	{"ısı"},
	{"İSİ", "i\u0307si\u0307"},
	{"<b>\"x\"\\"},
}

func TestSpellingsOfOneNameAreOneMember(t *testing.T) {
	c := newCluster(t, "founder")
	for i, row := range spellings {
		c.started(c.Add(t.Context(), row[len(row)-1], AsLearner()))
		c.must(c.join(row[0]))
		c.run()
		for _, spelling := range row {
			if op := c.started(c.Add(t.Context(), spelling, AsLearner())); op.known.State != Done {
				t.Errorf("%q is not taken for %q", spelling, row[0])
			}
		}
		if got := c.member(row[0]); got.Name != row[0] || len(c.seating().Servers()) != i+2 {
			t.Fatalf("%q is listed as %q, among %d", row[0], got.Name, len(c.seating().Servers()))
		}
	}
	for i, row := range spellings {
		c.started(c.Remove(t.Context(), row[len(row)-1]))
		c.run()
		if c.seatOf(row[0]) != 0 || len(c.seating().Servers()) != len(spellings)-i {
			t.Fatalf("removing %q left %v", row[0], c.seating().Servers())
		}
	}
}

func TestBadNamesAreRefusedWithTheCause(t *testing.T) {
	for name, cause := range map[string]string{
		"": "empty", "\u00a0": "empty", ".": "empty",
		"a,b": "comma", "a，b": "comma",
		"a\nb": "control", "a\x00": "control", "\x1b[31m": "control", "a\u0085b": "control",
		"a\u200bb": "invisible", "\ufeffa": "invisible", "a\u202eb": "invisible", "a\u2028b": "invisible",
		"a\xff":                  "UTF-8",
		strings.Repeat("n", 254): "253",
		someID:                   "UUID", "{" + strings.ToUpper(someID) + "}": "UUID", someID + ".": "UUID",
	} {
		if _, err := ParseName(name); !errors.Is(err, ErrBadName) || !strings.Contains(err.Error(), cause) {
			t.Errorf("ParseName(%q) = %v, want a bad name that mentions %q", name, err, cause)
		}
	}
	if _, err := ParseName(strings.Repeat("n", 253)); err != nil {
		t.Error(err)
	}
}

func TestEveryLetterHasTheKeyOfItsOtherCases(t *testing.T) {
	for r := range rune(unicode.MaxRune) {
		if other := unicode.SimpleFold(r); other != r {
			a, errA := ParseName(string(r))
			b, errB := ParseName(string(other))
			if errA != nil || errB != nil || a.Key() != b.Key() {
				t.Fatalf("%U has the key %+q (%v), and %U has %+q (%v)", r, a.Key(), errA, other, b.Key(), errB)
			}
		}
	}
}

func TestParseIDTakesEverySpelling(t *testing.T) {
	for _, text := range []string{someID, strings.ToUpper(someID), " {" + someID + "} ", strings.ReplaceAll(someID, "-", "")} {
		if id, err := ParseID(text); err != nil || id.String() != someID {
			t.Errorf("ParseID(%q) = %v, %v", text, id, err)
		}
	}
	for _, text := range []string{"", "app-1", "{" + someID, "x" + someID + "y", "00000000-0000-0000-0000-000000000000"} {
		if _, err := ParseID(text); !errors.Is(err, ErrBadName) {
			t.Errorf("ParseID(%q) = %v", text, err)
		}
	}
}

func TestRolesAreTextInJSON(t *testing.T) {
	var roles []Role
	if err := json.Unmarshal([]byte(`["Voter","learner","OBSERVER"]`), &roles); err != nil {
		t.Fatal(err)
	}
	if text, err := json.Marshal(roles); err != nil || string(text) != `["voter","learner","observer"]` {
		t.Errorf("got %s, %v", text, err)
	}
	if err := new(Role).UnmarshalText([]byte("leader")); err == nil {
		t.Error("leader was taken for a role")
	}
}

func FuzzParseName(f *testing.F) {
	for _, row := range spellings {
		for _, spelling := range row {
			f.Add(spelling)
		}
	}
	f.Add(strings.Repeat("\ufdfa", 84))
	f.Add("\u00a8a..")
	f.Fuzz(func(t *testing.T, text string) {
		name, err := ParseName(text)
		if err != nil {
			if !errors.Is(err, ErrBadName) {
				t.Fatal(err)
			}
			return
		}
		if again, err := ParseName(name.String()); err != nil || again != name {
			t.Fatalf("%+q reads as %+q, and that as %+q, %v", text, name, again, err)
		}
		if err := checkName(name.String(), name.Key()); err != nil {
			t.Fatalf("the cluster would refuse %+q: %v", text, err)
		}
		if _, err := ParseID(name.String()); err == nil {
			t.Fatalf("%+q is both a name and a UUID", text)
		}
	})
}
