package main

import (
	"flag"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
)

// parseOnlyFlags parses args, and refuses any that is not a flag. The error for one
// ends with hint.
func parseOnlyFlags(flags *flag.FlagSet, args []string, usage io.Writer, hint string) error {
	flags.SetOutput(usage)
	if err := flags.Parse(args); err != nil || flags.NArg() == 0 {
		return err
	}
	return fmt.Errorf("unexpected argument %q; %s", flags.Arg(0), hint)
}

// parseSizes reads the value of -sizes, and returns the distinct sizes, smallest first.
func parseSizes(list string, least int64) (sizes []int, err error) {
	for text := range strings.SplitSeq(list, ",") {
		size, err := strconv.ParseInt(strings.TrimSpace(text), 0, 32)
		if err != nil || size < least {
			return nil, fmt.Errorf("-sizes has %q; give whole numbers of %d or more", text, least)
		}
		sizes = append(sizes, int(size))
	}
	slices.Sort(sizes)
	return slices.Compact(sizes), nil
}

// choose returns those of all that a comma-separated list names.
func choose[T fmt.Stringer](kind string, all []T, list string) ([]T, error) {
	names := strings.Fields(strings.ReplaceAll(list, ",", " "))
	if len(names) == 0 {
		return nil, fmt.Errorf("no %s is chosen; there are %s", kind, nameList(all))
	}
	for _, name := range names {
		if !slices.ContainsFunc(all, func(t T) bool { return t.String() == name }) {
			return nil, fmt.Errorf("no %s is named %q; there are %s", kind, name, nameList(all))
		}
	}
	return slices.DeleteFunc(slices.Clone(all), func(t T) bool { return !slices.Contains(names, t.String()) }), nil
}

func nameList[T fmt.Stringer](all []T) string {
	names := make([]string, len(all))
	for i, t := range all {
		names[i] = t.String()
	}
	return strings.Join(names, ",")
}
