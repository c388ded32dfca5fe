package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/quorate/quorate/raftnode"
)

var _ interface {
	raftnode.DatabaseMachine
	raftnode.MachineQuerier
	raftnode.MachineVersioner
} = (*database)(nil)

// request is a command or a query, in JSON. A command's SQL may have several statements, which are
// one transaction.
type request struct {
	SQL string
	// Args are strings, numbers, booleans or nil.
	Args []any
}

func encode(sql string, args ...any) ([]byte, error) { return json.Marshal(request{sql, args}) }

// decode keeps integers exact, where JSON would make them floats.
func decode(encoded []byte) (r request, _ error) {
	decoder := json.NewDecoder(bytes.NewReader(encoded))
	decoder.UseNumber()
	if err := decoder.Decode(&r); err != nil {
		return r, raftnode.Reject("bad-request", "the request does not decode: %v", err)
	}
	for i, arg := range r.Args {
		if n, ok := arg.(json.Number); ok {
			var err error
			if r.Args[i], err = n.Int64(); err != nil {
				r.Args[i], _ = n.Float64() // One that is out of range is infinite.
			}
		}
	}
	return r, nil
}

func (*database) Version() (name string, version int) { return "sqlite", 1 }

// Apply runs a command, and stores its position in the same transaction. The result is the number of
// rows that its last INSERT, UPDATE or DELETE changed.
func (d *database) Apply(c raftnode.Command) ([]byte, error) {
	result, err := d.apply(c)
	if _, rejected := errors.AsType[*raftnode.Rejection](err); rejected {
		d.rejected = c.Position
	}
	return result, err
}

func (d *database) apply(c raftnode.Command) ([]byte, error) {
	r, err := decode(c.Data)
	if err != nil {
		return nil, err
	}
	if err := d.exec(`BEGIN IMMEDIATE`); err != nil {
		return nil, err
	}
	changed, err := d.run(r)
	if err != nil {
		// This fails if the statement has rolled back already. If it fails otherwise, so does the next BEGIN.
		_ = d.exec(`ROLLBACK`)
		return nil, err
	}
	return strconv.AppendInt(nil, changed, 10), d.exec(`UPDATE `+positionTable+` SET position = ?; COMMIT`, c.Position)
}

// run runs a caller's SQL, and counts the rows that it changes.
func (d *database) run(r request) (changed int64, err error) {
	// This sets changes() to zero. It would otherwise depend on what the connection has run before.
	if err := d.exec(`DELETE FROM ` + positionTable + ` WHERE false`); err != nil {
		return 0, err
	}
	d.guarded = true
	err = d.exec(r.SQL, r.Args...)
	if d.guarded = false; err != nil {
		return 0, classify(err)
	}
	err = d.writer.QueryRowContext(context.Background(), `SELECT changes()`).Scan(&changed)
	return changed, err
}

// classify turns an error that every replica gets into a rejection. One of this node's own, such as a
// full disk, must stop it instead: otherwise it would skip a command that the others applied.
func classify(err error) error {
	if e, ok := errors.AsType[*sqlite.Error](err); ok {
		switch e.Code() & 0xff {
		case sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_AUTH, sqlite3.SQLITE_MISMATCH, sqlite3.SQLITE_RANGE, sqlite3.SQLITE_TOOBIG:
		default:
			return err
		}
	}
	return raftnode.Reject("sql", "%v", err)
}

const (
	queryTimeout   = 10 * time.Second
	maxAnswerBytes = 4 << 20
)

// Query answers with a line for each row, which has its values as a JSON array.
func (d *database) Query(_ raftnode.View, query []byte) ([]byte, error) {
	r, err := decode(query)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), queryTimeout)
	defer cancel()
	rows, err := d.readers.QueryContext(ctx, r.SQL, r.Args...)
	if err != nil {
		return nil, classify(err)
	}
	defer rows.Close()
	columns, err := rows.Columns()
	if err != nil {
		return nil, err
	}
	var answer bytes.Buffer
	row := make([]any, len(columns))
	for rows.Next() {
		for i := range row {
			row[i] = new(any)
		}
		if err := errors.Join(rows.Scan(row...), json.NewEncoder(&answer).Encode(row)); err != nil {
			return nil, err
		}
		if answer.Len() > maxAnswerBytes {
			return nil, fmt.Errorf("the answer has over %d bytes; ask for fewer rows", maxAnswerBytes)
		}
	}
	return answer.Bytes(), rows.Err()
}
