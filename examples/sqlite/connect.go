package main

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"modernc.org/sqlite"
)

// mode is what a connection is for.
type mode int

const (
	deterministic mode = iota // It writes, and lacks the functions that differ between replicas.
	readOnly
)

// varying lists the functions whose value may depend on the time, on chance, on the connection or on
// the build. A caller passes such a value as an argument instead.
var varying = strings.Fields(`random randomblob date time datetime julianday unixepoch strftime timediff
	current_date current_time current_timestamp total_changes last_insert_rowid
	sqlite_version sqlite_source_id sqlite_compileoption_get sqlite_compileoption_used sqlite_offset`)

// connect returns a pool of connections to a file. Guarded reports whether the SQL that is being
// prepared is a caller's.
func connect(path string, m mode, guarded func() bool) *sql.DB {
	c := connector{&sqlite.Driver{}, "file:" + url.PathEscape(path) + "?_pragma=busy_timeout(10000)", guarded}
	if m == readOnly {
		c.name += "&_pragma=query_only(1)"
		return sql.OpenDB(c)
	}
	// Replacing a function also covers a column's default, which the authorizer is not asked about.
	for _, name := range varying {
		c.driver.MustRegisterScalarFunction(name, -1, func(*sqlite.FunctionContext, []driver.Value) (driver.Value, error) {
			return nil, fmt.Errorf("%s would differ between replicas; pass its value as an argument", name)
		})
	}
	return sql.OpenDB(c)
}

type connector struct {
	driver  *sqlite.Driver
	name    string
	guarded func() bool
}

func (c connector) Driver() driver.Driver { return c.driver }

func (c connector) Connect(context.Context) (driver.Conn, error) {
	conn, err := c.driver.Open(c.name)
	if err != nil {
		return nil, err
	}
	err = errors.New("the driver has no authorizer")
	if r, ok := conn.(sqlite.AuthorizerRegisterer); ok {
		err = r.RegisterAuthorizer(func(action sqlite.AuthorizerActionCode, first, second, schema, _ string) sqlite.AuthorizerReturnCode {
			if c.guarded() && !allowed(action, first, second, schema) {
				return sqlite.AuthorizerDeny
			}
			return sqlite.AuthorizerOK
		})
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

// allowed reports whether a caller's SQL may do something. It may not end the command's transaction,
// keep state outside the file, or use the position or the file's pages.
func allowed(action sqlite.AuthorizerActionCode, first, second, schema string) bool {
	switch action {
	case sqlite.AuthTransaction, sqlite.AuthSavepoint, sqlite.AuthPragma, sqlite.AuthAttach, sqlite.AuthDetach:
		return false
	case sqlite.AuthInsert:
		if schema == "temp" { // That is how anything temporary is created.
			return false
		}
	}
	for _, reserved := range []string{positionTable, "sqlite_dbpage", "dbstat"} {
		if strings.EqualFold(first, reserved) || strings.EqualFold(second, reserved) {
			return false
		}
	}
	return true
}
