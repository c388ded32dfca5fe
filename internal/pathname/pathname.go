// Package pathname checks file paths that come from people and configuration files.
package pathname

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"
)

// variable matches a reference in the syntax of a shell, Kubernetes or Windows.
var variable = regexp.MustCompile(`^\$\w|\$[{(]|^%\w+%`)

// Check refuses a path that was almost certainly meant to be another, because a shell
// did not expand it or a file's line ending stuck to it. The file system would accept
// it, and a node would then start on a new, empty directory.
//
// It does not correct the path, since a directory of that very name may hold data.
func Check(path string) error {
	var cause string
	switch {
	case strings.Contains(path, "\r"):
		cause = "contains a carriage return, as from a file with Windows line endings; remove it, and rename any directory that was made under this name"
	case strings.ContainsFunc(path, unicode.IsControl):
		cause = "contains a control character; remove it, and rename any directory that was made under this name"
	case strings.HasPrefix(path, "\ufeff"):
		cause = "starts with an invisible byte order mark; remove it, or put ./ in front if it is part of the name"
	case strings.TrimSpace(path) != path:
		cause = "starts or ends with a space; remove it, or put ./ in front and / behind if it is part of the name"
	case strings.IndexAny(path, `"'`) == 0:
		cause = "starts with a quotation mark that no shell has removed; remove the quotes, or put ./ in front if they are part of the name"
	case strings.HasPrefix(path, "~"):
		cause = "starts with a ~ that no shell has expanded; write the full path, or put ./ in front if the ~ is part of the name"
	case variable.MatchString(path):
		cause = "contains a variable that has not been expanded; write the full path, and rename any directory that was made under this name"
	default:
		return nil
	}
	return fmt.Errorf("the path %.300q %s", path, cause)
}
