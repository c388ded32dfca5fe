package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/term"
	"golang.org/x/text/width"

	"github.com/quorate/quorate/internal/spool"
)

// console writes to standard output and standard error. It escapes unprintable characters,
// so that text from a cluster cannot send control codes to a terminal.
type console struct {
	terse atomic.Bool // Whether the client's warnings are shown without their attributes.

	stdout io.Writer
	json   bool
	// interrupted is closed once the process has been asked to stop.
	interrupted <-chan struct{}

	// width returns the width of standard error in columns, or zero if it is not a terminal.
	width func() int

	stderr io.Writer

	mu       sync.Mutex   // Guards the rest, since the client's logger also writes messages.
	messages *spool.Queue // Made by the first message.
	live     string       // The status line that stays below all messages on a terminal.
}

func widthOf(w io.Writer) func() int {
	return func() (columns int) {
		if file, ok := w.(*os.File); ok {
			columns, _, _ = term.GetSize(int(file.Fd())) // An error means that it is not a terminal.
		}
		return max(columns, 0)
	}
}

// report is the result of a command. With --json it is printed as JSON.
type report interface {
	// lines returns the report as human-readable text.
	lines() []string
}

// print writes a report with a single write, so that a program that reads a stream of
// reports never sees half a line.
func (c *console) print(r report) error {
	var out bytes.Buffer
	if c.json {
		line, err := jsonLine(r)
		if err != nil {
			return err
		}
		out.WriteString(line)
	} else {
		for _, line := range r.lines() {
			out.WriteString(escape(line) + "\n")
		}
	}
	_, err := c.output().Write(out.Bytes())
	return err
}

// jsonLine returns a report as one line of JSON, with its line break.
func jsonLine(r report) (string, error) {
	var encoded strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(r)
	return escapeJSON(encoded.String()), err
}

// printResult prints r if err is nil, and otherwise returns err.
func (c *console) printResult(r report, err error) error {
	if err != nil {
		return err
	}
	return c.print(r)
}

// printRaw writes data to standard output unchanged, unless that is a terminal. For a terminal it
// formats data with [literal], which escapes control codes.
func (c *console) printRaw(data []byte) error {
	if file, ok := c.stdout.(*os.File); ok {
		if info, err := file.Stat(); err != nil || info.Mode()&os.ModeCharDevice != 0 {
			data = []byte(literal(string(data)) + "\n")
		}
	}
	_, err := c.output().Write(data)
	return err
}

// tell writes a message to standard error. Lines after its first are indented, so that none
// can be mistaken for a separate message.
func (c *console) tell(message string) {
	lines := strings.Split(message, "\n")
	for i, line := range lines {
		lines[i] = escape(line)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.writeMessage(c.eraseLive() + strings.Join(lines, "\n  ") + "\n" + c.live)
}

// escape replaces each unprintable character in text with its Go escape sequence.
func escape(text string) string {
	var out strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		piece := text[:size]
		if !strconv.IsGraphic(r) || r == utf8.RuneError && size == 1 {
			piece = strings.Trim(strconv.Quote(piece), `"`)
		}
		out.WriteString(piece)
		text = text[size:]
	}
	return out.String()
}

// literal formats a key or a value for display. It adds Go's quotes if the plain text would
// be ambiguous: empty, starting with a quote, padded with space, or unprintable.
func literal(text string) string {
	if text == "" || text[0] == '"' || text != strings.TrimSpace(text) || text != escape(text) {
		return strconv.Quote(text)
	}
	return text
}

// escapeJSON escapes the unprintable characters that encoding/json lets
// through. In JSON they can occur only inside strings.
func escapeJSON(encoded string) string {
	var out strings.Builder
	for _, r := range encoded {
		if r == '\n' || strconv.IsGraphic(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	return out.String()
}

// table returns rows as lines with aligned columns. An empty cell shows a dash.
func table(rows [][]string) []string {
	var widths []int
	for _, row := range rows {
		for i, cell := range row {
			if row[i] = escape(cell); cell == "" {
				row[i] = "-"
			}
			if i == len(widths) {
				widths = append(widths, 0)
			}
			widths[i] = max(widths[i], columns(row[i]))
		}
	}
	lines := make([]string, len(rows))
	for n, row := range rows {
		for i := range len(row) - 1 {
			row[i] += strings.Repeat(" ", widths[i]-columns(row[i]))
		}
		lines[n] = strings.Join(row, "  ")
	}
	return lines
}

// columns returns how wide a terminal shows text. Unlike text/tabwriter, it
// knows that not every character takes one column.
func columns(text string) (n int) {
	for _, r := range text {
		switch kind := width.LookupRune(r).Kind(); {
		case unicode.In(r, unicode.Mn, unicode.Me):
		case kind == width.EastAsianWide || kind == width.EastAsianFullwidth:
			n += 2
		default:
			n++
		}
	}
	return n
}

// fields is a list of labels and their values, printed in two aligned columns.
type fields [][]string

// add appends a field, unless its value is empty.
func (f *fields) add(label, value string) { f.addIf(true, label, "%s", value) }

// addIf is add for a formatted value that is only shown under some condition.
func (f *fields) addIf(shown bool, label, format string, args ...any) {
	if value := fmt.Sprintf(format, args...); shown && value != "" {
		*f = append(*f, []string{label, value})
	}
}

// each converts a slice. It never returns nil, which JSON would show as null.
func each[From, To any](items []From, convert func(From) To) []To {
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}

// warningHandler is a [slog.Handler] that prints the client's warnings as plain sentences.
type warningHandler struct{ console *console }

func (warningHandler) Enabled(_ context.Context, level slog.Level) bool {
	return level >= slog.LevelWarn
}
func (n warningHandler) WithAttrs([]slog.Attr) slog.Handler { return n }
func (n warningHandler) WithGroup(string) slog.Handler      { return n }

func (n warningHandler) Handle(_ context.Context, record slog.Record) error {
	message := record.Message
	for attr := range record.Attrs {
		if !n.console.terse.Load() {
			message += "; " + attr.Key + " " + attr.Value.String()
		}
	}
	n.console.tell(message)
	return nil
}
