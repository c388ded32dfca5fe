package main

// This file measures calls that etcd's own Go client makes, to etcd and to quorate's port for etcd's API.

import (
	"context"
	"errors"
	"fmt"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
)

// An etcdAPIServer answers etcd's clients.
type etcdAPIServer interface {
	cluster
	// serveEtcdAPI is called before found, and makes the nodes accept those clients.
	serveEtcdAPI()
	// clientAddress returns where n accepts them.
	clientAddress(n node) string
}

func newClientv3(address string) (*clientv3.Client, error) {
	return clientv3.New(clientv3.Config{Endpoints: []string{address}, Logger: zap.NewNop()})
}

// A clientv3Call is one call, to a cluster that began with the given number of keys.
type clientv3Call func(ctx context.Context, client *clientv3.Client, w workload, preloaded int) error

// throughClientv3 measures calls through one client, whose callers share its connection to the leader. The
// client is in this process, so its work, which is the same for both systems, is included in the time.
func throughClientv3(callers int, call clientv3Call) measurement {
	return on(func(ctx context.Context, c etcdAPIServer, opts options) (_ []float64, err error) {
		c.serveEtcdAPI()
		preloaded := max(opts.preload, 1)
		leader, err := establishWithKeys(ctx, c, preloaded)
		if err != nil {
			return nil, err
		}
		client, err := newClientv3(c.clientAddress(leader))
		if err != nil {
			return nil, err
		}
		defer func() { err = errors.Join(err, client.Close()) }()
		if _, err := client.Put(ctx, "connected", "connected"); err != nil {
			return nil, err
		}
		return throughputAt(ctx, c, leader, callers, opts.duration, func(ctx context.Context, _ node, w workload) error {
			return call(ctx, client, w, preloaded)
		})
	})
}

func clientv3Put(ctx context.Context, client *clientv3.Client, w workload, _ int) error {
	_, err := client.Put(ctx, w.key(), string(w.value()))
	return err
}

// clientv3Grant grants a lease that outlasts any run.
func clientv3Grant(ctx context.Context, client *clientv3.Client, _ workload, _ int) error {
	_, err := client.Grant(ctx, int64(24*time.Hour/time.Second))
	return err
}

// clientv3Read makes a linearizable read of one of the preloaded keys.
func clientv3Read(ctx context.Context, client *clientv3.Client, w workload, preloaded int) error {
	key := w.keys[w.random.IntN(preloaded)]
	reply, err := client.Get(ctx, key)
	if err == nil && (len(reply.Kvs) != 1 || len(reply.Kvs[0].GetValue()) != valueSize) {
		err = fmt.Errorf("reading %q gave %v, and not one value of %d bytes", key, reply.Kvs, valueSize)
	}
	return err
}
