// Package namelist recognizes a list of names that was mistyped, and so became one name. Such a name
// is valid, so a caller refuses it only where it would otherwise wait for a node that never comes.
package namelist

import (
	"fmt"
	"regexp"
	"strings"
)

const (
	separators = ";|；、"
	quotes     = "\"'`“”‘’"
)

var (
	// punctuated matches a separator, a quotation mark at either end, and the bracket of an array.
	punctuated = regexp.MustCompile(`[` + separators + `]|^[` + quotes + `\[({]|[` + quotes + `]$|^[^\[({]*[\])}]$`)
	// unexpanded matches a variable, a template's action, and a range such as {1..3} or [1-3].
	unexpanded = regexp.MustCompile(`\$[{(A-Z]|[-_.]\$\w|\{\{|\{\w+\.\.\w+\}|\[\d+-\d+\]`)
	// divided matches what may separate names, and is also found in real ones. It leaves "db:2" and "eu/a" alone.
	divided = regexp.MustCompile(`[\s\p{Z}]|\\[nrt]|:.*\D|[/+&].+[/+&]`)
	// gap matches whatever may lie between two names.
	gap = regexp.MustCompile(`\\[nrt]|[\s\p{Z}:/+&\[\](){}` + separators + quotes + `]`)
)

// Evident reports whether name has punctuation that belongs to a list, or a variable or a range that
// was not expanded. Few real names have either.
func Evident(name string) bool {
	return punctuated.MatchString(strings.TrimSpace(name)) || unexpanded.MatchString(name)
}

// Parts returns the names that were probably meant, or nil if name does not look like a list.
func Parts(name string) []string {
	if !Evident(name) && !divided.MatchString(strings.TrimSpace(name)) {
		return nil
	}
	return strings.Fields(gap.ReplaceAllString(name, " "))
}

// Advice says why name was refused, and how to write the list.
func Advice(name string) string {
	if unexpanded.MatchString(name) {
		return fmt.Sprintf("%.300q has a variable or a range that was not expanded; write the names themselves", name)
	}
	return fmt.Sprintf("%.300q would be one name; separate names with commas, and leave out quotation marks and brackets", name)
}
