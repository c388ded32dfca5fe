package sim

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"go.yaml.in/yaml/v3"
)

// These limit a story. The bounds on liveness, and on the events in a run, allow for no more.
const (
	maxDuration = 2 * time.Minute
	maxUsual    = 50 * ms
	maxTTL      = 5 * timeout
	maxCount    = 1000
)

// readStory reads a story from a file, and refuses one that could not run as it is written.
func readStory(path string) (s story, err error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return s, err
	}
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	decoder.KnownFields(true)
	var mistyped *yaml.TypeError
	switch err = decoder.Decode(&s); {
	case err == nil:
		err = s.validate()
	case errors.Is(err, io.EOF):
		err = errors.New("the file is empty")
	case errors.As(err, &mistyped):
		err = fmt.Errorf("%w\nstory_test.go lists the fields; a duration needs a unit, as in 300ms", err)
	}
	if err != nil {
		return s, fmt.Errorf("%s: %w", path, err)
	}
	return s, nil
}

func within[T int | time.Duration](field string, value, least, most T) error {
	if value < least || value > most {
		return fmt.Errorf("%s is %v, and must be from %v to %v", field, value, least, most)
	}
	return nil
}

func (s story) validate() error {
	err := cmp.Or(s.Settings.validate(), within("until", s.Until, 0, maxDuration))
	for _, st := range s.Steps {
		if mistake := cmp.Or(st.validateWords(), st.validateFields(), st.validateNumbers(s.Until)); err == nil && mistake != nil {
			err = fmt.Errorf("%v: %w", st, mistake)
		}
	}
	return err
}

func (s settings) validate() error {
	err := cmp.Or(
		within("founders", s.Founders, 1, len(hostNames)), within("keep_entries", s.KeepEntries, 0, maxCount), within("queue_length", s.QueueLength, 0, maxCount),
		within("lose_one_in", s.Loss, 0, maxCount), within("duplicate_one_in", s.Duplicates, 0, maxCount), within("reorder_one_in", s.Reordering, 0, maxCount),
	)
	for _, l := range []latency{s.Network, s.Disk, s.Applier, s.Scheduler} {
		err = cmp.Or(err, within("usual", l.Usual, 0, maxUsual), within("worst", l.Worst, 0, maxDuration), within("one_in", l.OneIn, 0, maxCount))
	}
	return err
}

// validateWords checks that the step names nothing unknown.
func (s step) validateWords() error {
	known := func(t target) bool {
		return t == "" || t == theLeader || t == aFollower || t == thatHost && s.When != "" || slices.Contains(hostNames, string(t))
	}
	switch {
	case faults[s.Do].strike == nil && calls[s.Do] == nil:
		return fmt.Errorf("do must be one of %q, or of %q", sortedKeys(faults), sortedKeys(calls))
	case s.When != "" && !slices.Contains(moments, s.When):
		return fmt.Errorf("when must be one of %q", moments)
	case (s.Messages != "" || s.Do.uses(usesMessages)) && !slices.Contains(traffics, s.Messages):
		return fmt.Errorf("messages must be one of %q", traffics)
	case s.Cuts != "" && s.Cuts != cutsDrop && s.Cuts != cutsRefuse:
		return fmt.Errorf("cuts must be %q or %q", cutsDrop, cutsRefuse)
	case slices.ContainsFunc(s.Names, func(name string) bool { return !slices.Contains(hostNames, name) }):
		return fmt.Errorf("names must be among %q", hostNames)
	case !known(s.On) || !known(s.Other):
		return fmt.Errorf("a host must be one of %q, %q, %q or, with when, %q", hostNames, theLeader, aFollower, thatHost)
	}
	return nil
}

// validateFields checks that the step has the fields that its action needs.
func (s step) validateFields() error {
	switch s.Do {
	case "add", "add a learner", "remove", "promote", "demote", "transfer":
		return within("the number of names", len(s.Names), 1, 1)
	case "replace":
		return within("the number of names", len(s.Names), 2, 2)
	case "set":
		return within("the number of names", len(s.Names), 1, len(hostNames))
	}
	switch {
	case calls[s.Do] != nil:
		return within("by", s.By, 0, maxTTL)
	case s.On == "" && s.Do != "black out" && !s.Do.uses(usesMessages):
		return errors.New("it needs a host")
	case s.Other == "" && s.Do.uses(usesOther):
		return errors.New("it needs a second host, in other")
	case s.By == 0 && s.Do.uses(usesBy):
		return errors.New("it needs a delay, in by")
	}
	return nil
}

func (s step) validateNumbers(until time.Duration) error {
	if s.At > until || s.At == until && s.When != "" {
		return fmt.Errorf("it comes after until, which is %v, and would never be taken", until)
	}
	return cmp.Or(
		within("at", s.At, 0, maxDuration), within("every", s.Every, 0, maxDuration), within("for", s.For, 0, maxDuration), within("by", s.By, 0, maxDuration),
		within("times", s.Times, 0, maxCount), within("skip", s.Skip, 0, maxCount),
	)
}
