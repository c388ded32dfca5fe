package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"runtime/debug"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/client"
)

// The servers and the observers of the observers command run in child processes. Each
// prints a childReport once it is ready, and another for every childQuestion that it
// reads. It stops gracefully at the end of its input.

type childQuestion struct{ Memory bool }

type childReport struct {
	CPU time.Duration
	// Live is a server's heap and stacks after a collection, and Resident is what
	// it had in all before that one. They cost CPU, and come only if asked for.
	Live, Resident float64
	// Peak is the most that a server has had resident, and Term its Raft term.
	Peak float64
	Term uint64
	// Following counts a fleet's observers by the address of their server, and
	// Jeopardies how many of their first sessions have ever ceased to be live.
	Following  map[string]int
	Jeopardies int
	// Waiting counts a fleet's observers that are not ready.
	Waiting int
}

// answerQuestions reports until the end of standard input.
func answerQuestions(answer func(childQuestion) childReport) error {
	questions, reports := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for q := (childQuestion{}); ; {
		r := answer(q)
		r.CPU = usedCPU()
		if err := reports.Encode(r); err != nil {
			return err
		}
		if err := questions.Decode(&q); err != nil {
			return ignoring(io.EOF, err)
		}
	}
}

// shutdownTimeout is the time that Kubernetes gives a pod to stop.
const shutdownTimeout = 30 * time.Second

func runServer(ctx context.Context, order childOrder) error {
	config := raftnode.Config{Name: order.Name, Dir: order.Dir, Listen: order.Listen, Seeds: order.Seeds, Founders: founderNames}
	if order.Machine {
		config.Machine = largeResults{}
	}
	n, err := raftnode.Start(ctx, config)
	if err != nil {
		return err
	}
	if err = n.Ready(ctx); err == nil {
		err = answerQuestions(func(q childQuestion) (r childReport) {
			r.Peak, r.Term = peakResident(), n.Status().Term
			if q.Memory {
				r.Resident, r.Live = residentMemory("VmRSS"), liveHeap()
				var stats runtime.MemStats
				runtime.ReadMemStats(&stats)
				r.Live += float64(stats.StackInuse)
			}
			return r
		})
	}
	ctx, cancel := context.WithTimeout(ctx, shutdownTimeout)
	defer cancel()
	return errors.Join(err, n.Shutdown(ctx))
}

// joiningAtOnce is how many of a fleet's observers may be starting. A fleet simulates
// thousands of hosts, but has only this host's cores.
const joiningAtOnce = 128

// runFleet starts its observers, each with a connection of its own.
func runFleet(ctx context.Context, order childOrder) error {
	var (
		observers  = make([]*client.Client, order.Count)
		joining    errgroup.Group
		jeopardies atomic.Int64
	)
	debug.SetGCPercent(300) // It leaves more of the cores to the servers.
	joining.SetLimit(joiningAtOnce)
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	for i := range observers {
		joining.Go(func() (err error) {
			if observers[i], err = startObserver(ctx, order.Seeds, fmt.Sprint("agent-", order.First+i), order.TTL); err != nil {
				return err
			}
			session, err := observers[i].Session(ctx)
			if err == nil {
				context.AfterFunc(session.Context(), func() { jeopardies.Add(1) })
			}
			return err
		})
	}
	if err := joining.Wait(); err != nil {
		return err
	}
	return answerQuestions(func(childQuestion) childReport {
		r := childReport{Following: map[string]int{}, Jeopardies: int(jeopardies.Load())}
		for _, o := range observers {
			status := o.Status()
			if r.Following[status.Server]++; status.WaitingFor != "" {
				r.Waiting++
			}
		}
		return r
	})
}

// startObserver returns an observer that is ready.
func startObserver(ctx context.Context, seeds []string, name string, ttl time.Duration) (*client.Client, error) {
	o, err := client.Connect(ctx, client.Config{
		Seeds: seeds, Name: name, TTL: ttl, Zone: "zone-a", Tags: map[string]string{"os": "linux", "service": "web", "host": name},
	})
	if err != nil {
		return nil, err
	}
	if err := o.Ready(ctx); err != nil {
		return nil, errors.Join(err, o.Close())
	}
	return o, nil
}
