// This is the least that a program needs to commit a command with dragonboat. The
// benchmark measures its size. It keeps its data under the working directory, and
// takes the HOST:PORT to listen on.
package main

import (
	"context"
	"io"
	"log"
	"os"
	"time"

	"github.com/lni/dragonboat/v4"
	"github.com/lni/dragonboat/v4/config"
	sm "github.com/lni/dragonboat/v4/statemachine"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("give the HOST:PORT to listen on")
	}
	host, err := dragonboat.NewNodeHost(config.NodeHostConfig{NodeHostDir: "data", RaftAddress: os.Args[1], RTTMillisecond: 100})
	check(err)
	check(host.StartReplica(map[uint64]string{1: os.Args[1]}, false, func(uint64, uint64) sm.IStateMachine { return machine{} },
		config.Config{ShardID: 1, ReplicaID: 1, ElectionRTT: 10, HeartbeatRTT: 1}))
	for led := false; !led; time.Sleep(time.Millisecond) {
		_, _, led, err = host.GetLeaderID(1)
		check(err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	_, err = host.SyncPropose(ctx, host.GetNoOPSession(1), []byte("command"))
	cancel()
	check(err)
	host.Close()
}

// machine has no state.
type machine struct{}

func (machine) Update(sm.Entry) (sm.Result, error)                                        { return sm.Result{}, nil }
func (machine) Lookup(any) (any, error)                                                   { return nil, nil }
func (machine) SaveSnapshot(io.Writer, sm.ISnapshotFileCollection, <-chan struct{}) error { return nil }
func (machine) RecoverFromSnapshot(io.Reader, []sm.SnapshotFile, <-chan struct{}) error   { return nil }
func (machine) Close() error                                                              { return nil }

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
