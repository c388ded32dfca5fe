package pki

import (
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Tidy normalizes PEM text. It converts it to UTF-8 with \n line endings, and removes byte
// order marks, blank lines and the space around lines. It also separates blocks that were
// concatenated without a newline.
func Tidy(text string) []byte {
	if decoded, _, err := transform.String(unicode.BOMOverride(transform.Nop), text); err == nil {
		text = decoded
	}
	text = strings.NewReplacer("\r", "\n", "\ufeff", "\n", "----------BEGIN", "-----\n-----BEGIN").Replace(text)
	var lines []string
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); line != "" {
			lines = append(lines, line)
		}
	}
	return []byte(strings.Join(lines, "\n"))
}
