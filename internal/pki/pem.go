package pki

import (
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var (
	marker        = regexp.MustCompile(`-----(BEGIN|END) [A-Z0-9 ]+-----`)
	escapedBreaks = strings.NewReplacer(`\n`, "\n", `\r`, "\n")
)

// Tidy normalizes PEM text. It converts it to UTF-8 with \n line endings, and removes byte
// order marks, blank lines and the space around lines. It also puts each BEGIN and END marker on
// a line of its own, which mends blocks that were concatenated without a newline, and a file whose
// line breaks were removed, or turned into spaces or the two characters \n.
func Tidy(text string) []byte {
	if decoded, _, err := transform.String(unicode.BOMOverride(transform.Nop), text); err == nil {
		text = decoded
	}
	text = strings.NewReplacer("\r", "\n", "\ufeff", "\n").Replace(text)
	var lines []string
	for line := range strings.Lines(text) {
		if !strings.HasPrefix(strings.TrimSpace(line), "#") { // A block that is commented out must not be trusted.
			line = marker.ReplaceAllString(escapedBreaks.Replace(line), "\n$0\n")
		}
		for part := range strings.Lines(line) {
			if part = strings.TrimSpace(part); part != "" {
				lines = append(lines, part)
			}
		}
	}
	return []byte(strings.Join(lines, "\n"))
}
