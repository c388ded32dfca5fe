// Package namelist recognizes a list of names that was mistyped, and so became one name. Such a name
// is valid, so a caller refuses it only where it would otherwise wait for a node that never comes.
package namelist

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"
)

const (
	separators = ";|；、"
	quotes     = "\"'`“”‘’"
)

// punctuated matches a separator, a quotation mark at either end, and the bracket of an array.
var punctuated = regexp.MustCompile(`[` + separators + `]|^[` + quotes + `\[({]|[` + quotes + `]$|^[^\[({]*[\])}]$`)

// Punctuated reports whether name has punctuation that belongs to a list, other than spaces.
func Punctuated(name string) bool { return punctuated.MatchString(strings.TrimSpace(name)) }

// Parts returns the names that were probably meant, or nil if name does not look like a list.
func Parts(name string) []string {
	parts := strings.FieldsFunc(name, func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(separators+quotes+"[](){}", r) })
	if !Punctuated(name) && !strings.ContainsFunc(strings.TrimSpace(name), unicode.IsSpace) {
		return nil
	}
	return parts
}

// Advice says why name was refused, and how to write the list.
func Advice(name string) string {
	return fmt.Sprintf("%.300q would be one name; separate names with commas, and leave out quotation marks and brackets", name)
}
