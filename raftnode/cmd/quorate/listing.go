package main

import (
	"context"
	"fmt"
	"io"
	"iter"
	"strings"
	"time"
)

// A listing is printed whenever it has gathered either of these, so that one of any length takes
// bounded memory.
const (
	batchItems = 1000
	batchBytes = 1 << 20
)

// listed is one item of a listing.
type listed interface {
	// size returns how many bytes of keys and values the item holds.
	size() int
}

// listing is a report that is an array in JSON, and otherwise a table under one line of headings.
type listing[Item listed] interface {
	~[]Item
	report
}

// printListing prints items as one report of type L, a batch at a time. A table's columns are aligned
// within each batch. If items fails, the JSON array is left open, so that no reader takes it for whole.
func printListing[L listing[Item], Item listed](c *console, items iter.Seq2[Item, error]) error {
	batch, size, first := L{}, 0, true
	for item, err := range items {
		if err != nil {
			return err
		}
		if len(batch) == batchItems || size >= batchBytes {
			if err := c.printBatch(batch, first, false); err != nil {
				return err
			}
			batch, size, first = L{}, 0, false
		}
		batch, size = append(batch, item), size+item.size()
	}
	return c.printBatch(batch, first, true)
}

// printBatch prints one part of a listing. Only a batch that is both the first and the last may be empty.
func (c *console) printBatch(batch report, first, last bool) (err error) {
	var text string
	if c.json {
		if text, err = jsonLine(batch); err != nil {
			return err
		}
		if !first {
			text = "," + strings.TrimPrefix(text, "[")
		}
		if !last {
			text = strings.TrimSuffix(text, "]\n")
		}
	} else {
		lines := batch.lines()
		if !first {
			lines = lines[1:]
		}
		text = strings.Join(each(lines, escape), "\n") + "\n"
	}
	_, err = io.WriteString(c.output(), text)
	return err
}

// whileProgressing yields what list does, converted, and ends list's context if it takes longer than
// timeout over one item. Neither the length of a listing nor a slow reader of the output counts
// against the timeout. Zero means no limit.
func whileProgressing[From, To any](ctx context.Context, timeout time.Duration,
	list func(context.Context) iter.Seq2[From, error], convert func(From) To,
) iter.Seq2[To, error] {
	return func(yield func(To, error) bool) {
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		watch := func() (stop func() bool) {
			if timeout <= 0 {
				return func() bool { return false }
			}
			return time.AfterFunc(timeout, func() { cancel(fmt.Errorf("timed out after %v without progress", timeout)) }).Stop
		}
		stop := watch()
		defer func() { stop() }()
		for item, err := range list(ctx) {
			if stop(); !yield(convert(item), err) {
				return
			}
			stop = watch()
		}
	}
}
