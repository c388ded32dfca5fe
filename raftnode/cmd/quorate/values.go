package main

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/quorate/quorate/internal/pathname"
)

// neverEmpty lists the flags for which falling back to the default is dangerous, each with
// the advice to print if its value is empty. An empty value usually comes from an unset
// shell variable, so it is refused.
var neverEmpty = map[string]string{
	"seeds":          "give addresses, or leave it out",
	"listen":         "give HOST:PORT, or leave it out for " + defaultAddress,
	"certs":          "give a directory, or leave it out for plaintext",
	"cluster":        "give the cluster's name, or leave it out to accept any",
	"cluster-id":     "give the ID that status shows, or leave it out to accept any",
	"dry-run":        "give true or false",
	"lease":          "that is not a lease ID; give one, or leave it out for a key that never expires",
	"after":          "give a revision, or leave it out to start from now",
	"revision":       "give a revision, or leave it out to read the present",
	"if-revision":    "give the key's revision, or leave it out to write whatever that is",
	"prefix":         prefixAdvice,
	"if-absent":      "give true or false",
	"fence":          "give a lock's fencing token, or leave it out",
	"fence-key":      "give the key of the lock's holder, or leave it out",
	"from-backup":    "give a file, or leave it out to ask the cluster",
	"voters":         "give a value, or leave it out",
	"open":           "give true or false",
	"dead-after":     "give a duration, or 0 to switch the rule off",
	"remove-after":   "give a duration, or 0 to switch the rule off",
	"leader-members": "give names, or none to switch the rule off",
	"leader-zones":   "give zones, or none to switch the rule off",
	"last-resort":    "give names, or none to switch the rule off",
}

// prefixAdvice is for --prefix=TEXT. That flag is a switch, and the prefix is an argument.
const prefixAdvice = "write --prefix PREFIX, with a space"

var (
	// pathFlags name a file or a directory.
	pathFlags = []string{"dir", "certs", "value-file", "body-file", "from-backup", "cacert", "cert"}
	// unexpanded matches a value that starts with a reference to a variable.
	unexpanded = regexp.MustCompile(`^\$[A-Za-z_{(]`)
)

// cleanedValue wraps a flag's value, and trims and checks each text before setting it. Both
// the command line and the environment set the flag through it, so a text means the same
// from either.
type cleanedValue struct {
	pflag.Value
	flag string
	// allFlags names the flags of every command.
	allFlags []string
	// given says that the wrapped Value has been set. It stays false if an empty text left the flag
	// unset.
	given bool
}

// cleanValues wraps every flag of root and its subcommands in a [cleanedValue], and returns
// those flags.
func cleanValues(root *cobra.Command) (flags []*pflag.Flag) {
	var names []string
	for commands := []*cobra.Command{root}; len(commands) > 0; commands = append(commands[1:], commands[0].Commands()...) {
		commands[0].LocalFlags().VisitAll(func(f *pflag.Flag) { flags, names = append(flags, f), append(names, f.Name) })
	}
	for _, f := range flags {
		f.Value = &cleanedValue{Value: f.Value, flag: f.Name, allFlags: names}
		if f.DefValue == "0s" {
			f.DefValue = "0" // Help omits a zero default. For a wrapped value, pflag recognizes "0" as zero and not "0s".
		}
	}
	return flags
}

func (v *cleanedValue) Set(text string) error {
	// If the text is itself a flag, the real value is missing. That happens when a shell variable
	// is empty, as in "--key $UNSET --dry-run".
	if name, _, _ := strings.Cut(text, "="); strings.HasPrefix(name, "--") && slices.Contains(v.allFlags, name[2:]) {
		return fmt.Errorf("%s is a flag, so the value of --%s is missing", name, v.flag)
	}
	texts, err := cleanText(v.flag, v.Type(), text)
	if err != nil {
		return err
	}
	for _, text := range texts {
		if err := v.Value.Set(text); err != nil {
			return err
		}
		v.given = true
	}
	return nil
}

// cleanText turns the text that the user gave for a flag into the values to set, in order.
// Kind is the flag's pflag type. An empty result leaves the flag unset.
func cleanText(flag, kind, text string) ([]string, error) {
	trimmed := strings.TrimSpace(text)
	switch {
	case trimmed == "" && neverEmpty[flag] != "":
		return nil, fmt.Errorf("--%s is empty; %s", flag, neverEmpty[flag])
	case trimmed == "" && kind != "string" && kind != "list":
		return nil, nil
	case trimmed == "", flag == "reason":
		return []string{trimmed}, nil
	case slices.Contains(pathFlags, flag):
		return []string{text}, pathname.Check(text)
	case flag == "tag":
		return splitTags(trimmed), checkLiteral(trimmed)
	case flag == "seeds": // Unlike a name, an address has no space or semicolon.
		seeds := strings.FieldsFunc(trimmed, func(r rune) bool { return r == ',' || r == ';' || unicode.IsSpace(r) })
		return []string{strings.Join(seeds, ",")}, checkLiteral(append(seeds, trimmed)...)
	case kind == "list":
		return []string{trimmed}, checkLiteral(append(splitList(trimmed), trimmed)...)
	}
	canonical, err := canonicalText(flag, kind, trimmed)
	return []string{canonical}, cmp.Or(checkLiteral(trimmed), err)
}

var (
	// countBits has the size of each kind of flag that takes a whole number.
	countBits = map[string]int{"uint16": 16, "int": 31, "uint32": 32, "uint64": 64}
	// bareUnits has the unit of a lone number, for the flags where it is conventional. For any other
	// duration, a wrong guess could remove members or stall elections.
	bareUnits = map[string]time.Duration{"ttl": time.Second, "timeout": time.Second}
)

// canonicalText returns a number, a duration, a switch or a level in the form that pflag reads as it
// was meant. It returns any other text unchanged.
func canonicalText(flag, kind, text string) (string, error) {
	switch {
	case countBits[kind] != 0:
		n, err := parseCount(text, countBits[kind])
		return strconv.FormatUint(n, 10), err
	case kind == "duration":
		d, err := parseDuration(text, bareUnits[flag])
		return d.String(), err
	case kind == "bool":
		on, err := parseSwitch(text)
		if err != nil && flag == "prefix" {
			err = errors.New(prefixAdvice)
		}
		return strconv.FormatBool(on), err
	case flag == "log-level":
		level, err := parseLevel(text)
		return level.String(), err
	}
	return text, nil
}

// checkLiteral refuses a text that is in quotation marks, or starts with an unexpanded $VARIABLE.
// Such a text was written for a shell and did not pass through one, as in a Docker env file or a
// Kubernetes manifest.
func checkLiteral(texts ...string) error {
	for _, text := range texts {
		if last := len(text) - 1; last > 0 && strings.IndexAny(text, `"'`) == 0 && text[last] == text[0] {
			return errors.New("it is in quotation marks that no shell has removed; leave them out")
		}
		if unexpanded.MatchString(text) {
			return errors.New("it starts with a variable that has not been expanded; write the value itself")
		}
	}
	return nil
}

// splitTags reads a comma-separated list of KEY=VALUE. An item with no "=" belongs to
// the value before it, so "disks=a,b" is one tag.
func splitTags(text string) (pairs []string) {
	for item := range strings.SplitSeq(strings.TrimRight(text, ", "), ",") {
		switch {
		case strings.TrimSpace(item) == "":
		case len(pairs) == 0 || strings.Contains(item, "="):
			pairs = append(pairs, item)
		default:
			pairs[len(pairs)-1] += "," + item
		}
	}
	return each(pairs, strings.TrimSpace)
}
