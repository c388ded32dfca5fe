package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// splitList reads lists as people type them: space around the commas, empty
// items and repeats are all dropped. A line break or a tab, which no item can have, counts as a comma.
func splitList(texts ...string) []string {
	var items []string
	for item := range strings.FieldsFuncSeq(strings.Join(texts, ","), func(r rune) bool { return strings.ContainsRune(",\n\r\t", r) }) {
		if item = strings.TrimSpace(item); item != "" && !slices.Contains(items, item) {
			items = append(items, item)
		}
	}
	return items
}

// list is a flag that takes a comma-separated list, and may be repeated.
type list []string

func (l *list) Set(text string) error {
	*l = splitList(append(*l, text)...)
	return nil
}

func (l *list) String() string { return strings.Join(*l, ",") }
func (*list) Type() string     { return "list" }

// tags is a flag that takes one KEY=VALUE, and may be repeated.
type tags map[string]string

func (t tags) Set(text string) error {
	key, value, ok := strings.Cut(text, "=")
	if key = strings.TrimSpace(key); !ok || key == "" {
		return errors.New("write KEY=VALUE")
	}
	if earlier, seen := t[key]; seen && earlier != value {
		return fmt.Errorf("the tag %q is already %q", key, earlier)
	}
	t[key] = value
	return nil
}

func (tags) String() string { return "" }
func (tags) Type() string   { return "tag" }

// parsed is a flag whose value is parsed by the given function.
type parsed[T any] struct {
	value *T
	parse func(string) (T, error)
}

func (p parsed[T]) Set(text string) (err error) {
	*p.value, err = p.parse(text)
	return err
}

func (parsed[T]) String() string { return "" }
func (parsed[T]) Type() string   { return "value" }
