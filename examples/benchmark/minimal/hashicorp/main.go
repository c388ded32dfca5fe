// This is the least that a program needs to commit a command with hashicorp/raft.
// The benchmark measures its size. It keeps its data under the working directory.
package main

import (
	"io"
	"log"
	"time"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
)

func main() {
	config := raft.DefaultConfig()
	config.LocalID = "node"
	snapshots, err := raft.NewFileSnapshotStore("data", 1, nil)
	check(err)
	store, err := raftboltdb.NewBoltStore("data/raft.db")
	check(err)
	transport, err := raft.NewTCPTransport("127.0.0.1:0", nil, 3, 10*time.Second, nil)
	check(err)
	node, err := raft.NewRaft(config, machine{}, store, store, snapshots, transport)
	check(err)
	check(node.BootstrapCluster(raft.Configuration{Servers: []raft.Server{{ID: config.LocalID, Address: transport.LocalAddr()}}}).Error())
	<-node.LeaderCh()
	check(node.Apply([]byte("command"), 0).Error())
	check(node.Shutdown().Error())
}

// machine has no state, and is its own snapshot.
type machine struct{}

func (machine) Apply(*raft.Log) any                   { return nil }
func (m machine) Snapshot() (raft.FSMSnapshot, error) { return m, nil }
func (machine) Restore(io.ReadCloser) error           { return nil }
func (machine) Persist(sink raft.SnapshotSink) error  { return sink.Close() }
func (machine) Release()                              {}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
