package main

import (
	"strings"
	"unicode"
)

// safetyStems lists the flags that are dangerous to leave unset by mistake, each under a prefix. An
// unknown environment variable that starts with QUORATE_ and the prefix counts as a misspelling of
// that flag's variable, as QUORATE_CLUSTER_NAME does of QUORATE_CLUSTER.
var safetyStems = map[string]string{"cluster": "cluster", "seed": "seeds", "founder": "founders", "cert": "certs", "tls": "certs", "dry": "dry-run"}

// resembledFlag returns the flag for which name is probably a misspelling, or "".
func resembledFlag(name string, flags []string) (nearest string) {
	name = lettersOf(name)
	least := len(name) + 1
	for _, flag := range flags {
		letters := lettersOf(flag)
		if distance := editDistance(name, letters); distance <= min(len(letters)/3, 2) && distance < least {
			nearest, least = flag, distance
		}
	}
	for stem, flag := range safetyStems {
		if nearest == "" && strings.HasPrefix(name, stem) {
			return flag
		}
	}
	return nearest
}

// lettersOf returns name in lower case, without separators.
func lettersOf(name string) string {
	return strings.ToLower(strings.Join(strings.FieldsFunc(name, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) }), ""))
}

// editDistance counts the insertions, deletions, substitutions and swaps of adjacent
// bytes that turn a into b.
func editDistance(a, b string) int {
	d := make([][]int, len(a)+1)
	for i := range d {
		d[i] = make([]int, len(b)+1)
		for j := range d[i] {
			switch {
			case i == 0 || j == 0:
				d[i][j] = i + j
			case a[i-1] == b[j-1]:
				d[i][j] = d[i-1][j-1]
			default:
				d[i][j] = 1 + min(d[i-1][j], d[i][j-1], d[i-1][j-1])
				if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
					d[i][j] = min(d[i][j], 1+d[i-2][j-2])
				}
			}
		}
	}
	return d[len(a)][len(b)]
}
