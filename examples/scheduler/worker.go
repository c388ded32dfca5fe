package main

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/raftnode/client"
)

// A task does a job, and must stop as soon as ctx ends. The context ends before the cluster
// can give the job to another worker. A job that was cut short is run again.
type task func(ctx context.Context, j job)

// work does the jobs that an observer is given, until the observer stops.
func work(observer *client.Client, do task) error {
	for {
		session, err := observer.Session(context.Background())
		if err != nil {
			return err
		}
		live, err := session.AwaitLive(context.Background())
		if err != nil {
			continue // The lease is lost, and the observer is getting another.
		}
		if err := serve(live, observer, session.ID(), do); live.Err() == nil {
			return err
		}
	}
}

// serve does one job after another, for as long as the lease is sure to be live.
func serve(live context.Context, observer *client.Client, id lease.ID, do task) error {
	var freshness []client.ReadOption // With none, a query sees every write so far.
	for {
		answer, err := observer.Query(live, encode(id), freshness...)
		var a assignment
		if err == nil {
			err = json.Unmarshal(answer, &a)
		}
		if err != nil {
			return err
		}
		if a.Job.Name == "" {
			// The next query blocks until another command has been applied.
			freshness = []client.ReadOption{client.AtLeast(a.Position + 1)}
			continue
		}

		if do(live, a.Job); live.Err() != nil {
			return live.Err()
		}
		_, err = observer.Propose(live, encode(command{Finish: a.Job.Name, Token: a.Job.Token}))
		if err != nil && !errors.Is(err, errNotHolder) {
			return err
		}
		freshness = nil
	}
}
