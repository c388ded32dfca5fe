// Sqlite replicates an SQLite database, with a driver that needs no cgo.
//
//	go -C examples/sqlite run . /tmp/sql exec "CREATE TABLE t (n); INSERT INTO t VALUES (1), (2)"
//	go -C examples/sqlite run . /tmp/sql query "SELECT sum(n) FROM t"
//
// With Seeds and Founders in the Config, the same code is a cluster.
//
// Each node runs the same SQL, so that must be deterministic. The usual mistakes, such as random()
// and CURRENT_TIMESTAMP, are rejected. Callers are still trusted: a statement that never ends, for
// example, stops the whole cluster, and SQLite picks rowids at random once a table has the largest one.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/quorate/quorate/raftnode"
)

func main() {
	if len(os.Args) != 4 || os.Args[2] != "exec" && os.Args[2] != "query" {
		log.Fatal("usage: sqlite DIR exec|query SQL")
	}
	if err := run(context.Background(), os.Stdout, os.Args[1], os.Args[2], os.Args[3]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer, dir, verb, sql string) (err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	request, err := encode(sql)
	if err != nil {
		return err
	}
	db := newDatabase(filepath.Join(dir, "sqlite"))
	node, err := raftnode.Start(ctx, raftnode.Config{Dir: filepath.Join(dir, "node"), Machine: raftnode.InDatabase(db)})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, node.Close(), db.Close()) }()

	if verb == "query" {
		rows, err := node.Query(ctx, request)
		fmt.Fprintf(out, "%s", rows)
		return err
	}
	changed, err := node.Propose(ctx, request)
	if err == nil {
		fmt.Fprintf(out, "rows changed: %s\n", changed)
	}
	return err
}
