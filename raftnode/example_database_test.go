package raftnode_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/quorate/quorate/raftnode"
)

// notebook keeps each command as a row of a database.
type notebook struct {
	db *sql.DB
	// This stands for Snapshot and Restore, which copy the database. examples/sqlite has them.
	raftnode.MemoryMachine
}

// Apply stores the command's position in the same transaction as its writes.
func (n notebook) Apply(c raftnode.Command) ([]byte, error) {
	ctx := context.Background()
	tx, err := n.db.BeginTx(ctx, nil)
	if err != nil {
		return nil, err
	}
	_, inserted := tx.ExecContext(ctx, "INSERT INTO notes VALUES (?)", c.Data)
	_, updated := tx.ExecContext(ctx, "UPDATE applied SET position = ?", c.Position)
	if err := errors.Join(inserted, updated); err != nil {
		return nil, errors.Join(err, tx.Rollback())
	}
	return nil, tx.Commit()
}

// Sync has only to read the position, since this database syncs each commit.
func (n notebook) Sync() (position uint64, err error) {
	err = n.db.QueryRowContext(context.Background(), "SELECT position FROM applied").Scan(&position)
	return position, err
}

func ExampleInDatabase() {
	ctx := context.Background()
	db := orPanic(sql.Open("sqlite", "/var/lib/app/notes.db"))
	defer db.Close()
	node := orPanic(raftnode.Start(ctx, raftnode.Config{Dir: "/var/lib/app/raft", Machine: raftnode.InDatabase(notebook{db: db})}))
	defer node.Close()
	fmt.Println(node.Propose(ctx, []byte("buy milk")))
}
