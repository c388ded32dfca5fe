package raftnode_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/quorate/quorate/raftnode"
)

// To test a backup, restore it as a new cluster, which never connects to the original.
func ExampleRestore() {
	ctx := context.Background()
	dir := orPanic(os.MkdirTemp("", "example"))
	defer os.RemoveAll(dir)
	node := orPanic(raftnode.Start(ctx, raftnode.Config{Dir: filepath.Join(dir, "live")}))
	defer node.Close()

	orPanic(node.KV().Put(ctx, "greeting", []byte("hello")))
	var backup bytes.Buffer
	orPanic(node.Backup(ctx, &backup))

	drill := filepath.Join(dir, "drill")
	orPanic(raftnode.Restore(ctx, &backup, raftnode.RestoreConfig{Dir: drill, Name: "drill-0", NewCluster: "drill"}))
	restored := orPanic(raftnode.Start(ctx, raftnode.Config{Dir: drill}))
	defer restored.Close()
	fmt.Println(string(orPanic(restored.KV().Get(ctx, "greeting")).Value), restored.Status().Cluster)
	// Output: hello drill
}

// The last resort for a damaged directory, when there is no other copy and no backup.
func ExampleSalvage() {
	salvaged := orPanic(raftnode.Salvage(context.Background(), "/var/lib/app"))
	if salvaged.SetAside != "" {
		fmt.Printf("the entries after %d are lost, and the log had at least %d\n", salvaged.Index, salvaged.SyncedIndex)
	}
	// Now start the node on that directory, and add the other members.
}

func orPanic[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
