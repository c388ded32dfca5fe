package membership

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"unicode"
)

const someID = "4f1c2a9e-7b3d-4e58-9a60-0c5d8e7f1b24"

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
