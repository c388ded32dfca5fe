package main

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode/utf8"
)

func FuzzOutputIsPrintableAndLosesNothing(f *testing.F) {
	for _, seed := range []string{"", "plain", " edge", `"quoted"`, `a\x1b`, "\x1b[0m\n", "\xff", "\ufffd", "\u009b\x7f\u202e\U000e0001"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		encoded, err := json.Marshal(text)
		if err != nil {
			t.Fatal(err)
		}
		shown, escaped := literal(text), escapeJSON(string(encoded))
		for _, output := range []string{shown, escaped, escape(text)} {
			if !utf8.ValidString(output) || strings.ContainsFunc(output, func(r rune) bool { return !strconv.IsGraphic(r) }) {
				t.Errorf("%q is shown as %q", text, output)
			}
		}
		if strings.HasPrefix(shown, `"`) {
			shown, _ = strconv.Unquote(shown)
		}
		var decoded string
		if err := json.Unmarshal([]byte(escaped), &decoded); err != nil || shown != text || utf8.ValidString(text) && decoded != text {
			t.Errorf("%q reads back as %q, and from JSON as %q, %v", text, shown, decoded, err)
		}
	})
}

func TestTableAlignsWideAndCombiningCharacters(t *testing.T) {
	got := table([][]string{{"NAME", "ZONE"}, {"日本語", ""}, {"e\u0301", "a\tb"}})
	if want := []string{"NAME    ZONE", "日本語  -", "e\u0301       a\\tb"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestTTLIsADurationOrSeconds(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"10": 10 * time.Second, "0.5": 500 * time.Millisecond, "1h30m": 90 * time.Minute,
		"": 0, ".": 0, "1h30": 0, "1e3": 0, "99999999999999999999": 0,
	} {
		if got, err := parseTTL(text); got != want || (err != nil) != (want == 0) {
			t.Errorf("%q is %v, %v; want %v", text, got, err, want)
		}
	}
}
