package main

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// These functions read numbers, durations, switches and levels as people type them. Each gives the
// one thing that the text can mean, or an error.

// parseCount reads a whole number in decimal. Unlike pflag, it does not take 030 for octal.
func parseCount(text string, bits int) (uint64, error) {
	n, err := strconv.ParseUint(strings.TrimPrefix(text, "+"), 10, bits)
	switch {
	case errors.Is(err, strconv.ErrRange):
		return 0, fmt.Errorf("it is too large; the most is %d", n)
	case err != nil:
		return 0, errors.New("write a whole number in digits, with no sign, unit or separator")
	}
	return n, nil
}

func parseSwitch(text string) (bool, error) {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "true", "t", "1", "yes", "y", "on":
		return true, nil
	case "false", "f", "0", "no", "n", "off":
		return false, nil
	}
	return false, errors.New("write true or false")
}

func parseLevel(text string) (level slog.Level, _ error) {
	synonyms := map[string]string{"trace": "debug", "information": "info", "warning": "warn", "err": "error"}
	if level.UnmarshalText([]byte(cmp.Or(synonyms[strings.ToLower(text)], text))) != nil {
		return 0, errors.New("the levels are debug, info, warn and error")
	}
	return level, nil
}

const day = 24 * time.Hour

var (
	// durationTerm matches a number and its unit, at the start of a text.
	durationTerm = regexp.MustCompile(`^(\d+\.?\d*|\.\d+)\s*(\pL*)\s*`)
	// durationUnits has Go's units, days and weeks. A word may also be in the plural.
	durationUnits = map[string]time.Duration{
		"ns": time.Nanosecond, "us": time.Microsecond, "µs": time.Microsecond, "μs": time.Microsecond,
		"ms": time.Millisecond, "msec": time.Millisecond, "millisecond": time.Millisecond,
		"s": time.Second, "sec": time.Second, "second": time.Second, "m": time.Minute, "min": time.Minute, "minute": time.Minute,
		"h": time.Hour, "hr": time.Hour, "hour": time.Hour, "d": day, "day": day, "w": 7 * day, "week": 7 * day,
	}
	errNoDuration = errors.New("write a duration such as 500ms, 10s, 1h30m or 30d")
)

// parseDuration reads a sum of terms such as "1d 12h". A lone number counts in the unit bare. If that
// is zero, no number but 0 may stand alone.
func parseDuration(text string, bare time.Duration) (total time.Duration, _ error) {
	text = strings.TrimPrefix(strings.TrimSpace(text), "+")
	if strings.HasPrefix(text, "-") {
		return 0, errors.New("a duration cannot be negative")
	}
	for rest := text; ; {
		term := durationTerm.FindStringSubmatch(rest)
		if term == nil {
			return 0, errNoDuration
		}
		number, _ := strconv.ParseFloat(term[1], 64) // One that is too large gives infinity.
		word := strings.ToLower(term[2])
		unit, known := cmp.Or(durationUnits[word], durationUnits[strings.TrimSuffix(word, "s")]), true
		switch alone := term[0] == text; {
		case alone && term[2] == "M":
			return 0, fmt.Errorf("the unit M could be minutes or months; write %sm, or a number of days such as 30d", term[1])
		case alone && word == "" && bare == 0 && number != 0:
			return 0, fmt.Errorf("it needs a unit, as in %[1]sms, %[1]ss, %[1]sm or %[1]sh", term[1])
		case alone && word == "":
			unit = bare
		default:
			known = unit != 0
		}
		length := math.Round(number * float64(unit))
		switch {
		case !known:
			return 0, errNoDuration
		case length+float64(total) >= math.MaxInt64:
			return 0, errors.New("it is too long; the most is 292 years")
		}
		if total, rest = total+time.Duration(length), rest[len(term[0]):]; rest == "" {
			return total, nil
		}
	}
}
