package etcdapi

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/raftnode/raftnodetest"
)

var watchSeed = flag.Uint64("watch-seed", 0, "the seed of the watches' model test, or 0 for a random one")

// watchTrial has a model of the keys' changes, and a client that resumes its watches by clientv3's rules.
type watchTrial struct {
	t       *testing.T
	cluster *raftnodetest.Cluster
	random  *rand.Rand
	conns   map[string]*grpc.ClientConn

	values            map[string]string
	changes           []modelChange
	latest, compacted int64

	// watches are by ID. Each start revision is where the client would resume.
	watches   map[int64]*pb.WatchCreateRequest
	nextID    int64
	stream    watcher
	responses chan *pb.WatchResponse
	hangUp    context.CancelFunc
	// created has the watches that this stream has confirmed.
	created map[int64]bool
	// progress is the revision of the last answer to a request for it.
	progress int64
}

type modelChange struct {
	revision        int64
	key, event, was string
}

var trialHosts = []string{"a", "b", "c"}

func (w *watchTrial) key() string { return string(rune('a' + w.random.IntN(5))) }

// write commits a transaction of up to three keys, in any order.
func (w *watchTrial) write() {
	var txn kv.Txn
	var changes []modelChange
	for _, i := range w.random.Perm(5)[:1+w.random.IntN(3)] {
		key, value := string(rune('a'+i)), fmt.Sprint(len(w.changes))
		change := modelChange{key: key, event: key + "=" + value}
		old, exists := w.values[key]
		if exists {
			change.was = "(" + old + ")"
		}
		if exists && w.random.IntN(3) == 0 {
			txn.Then, change.event = append(txn.Then, kv.Delete{Keys: kv.Key(key)}), "-"+key
			delete(w.values, key)
		} else {
			txn.Then, w.values[key] = append(txn.Then, kv.Put{Key: key, Value: []byte(value)}), value
		}
		changes = append(changes, change)
	}
	w.latest = int64(must(w.cluster.Node(w.cluster.Leader()).KV().Txn(w.t.Context(), txn)).Revision)
	for _, change := range changes {
		change.revision = w.latest
		w.changes = append(w.changes, change)
	}
}

// connect replaces the stream with one to a host, and resumes every watch there.
func (w *watchTrial) connect(host string) {
	w.hangUp()
	ctx, cancel := context.WithCancel(w.t.Context())
	stream, responses := must(pb.NewWatchClient(w.conns[host]).Watch(ctx)), make(chan *pb.WatchResponse)
	w.stream, w.responses, w.hangUp = watcher{stream, w.t}, responses, cancel
	w.created = map[int64]bool{}
	go func() {
		defer close(responses)
		for r, err := stream.Recv(); err == nil; r, err = stream.Recv() {
			select {
			case responses <- r:
			case <-ctx.Done():
			}
		}
	}()
	for _, r := range w.watches {
		w.stream.send(createRequest(r))
	}
}

func (w *watchTrial) create() {
	r := &pb.WatchCreateRequest{
		Key: []byte(w.key()), StartRevision: max(1, w.latest+2-w.random.Int64N(30)),
		PrevKv: w.random.IntN(2) == 0, ProgressNotify: w.random.IntN(2) == 0,
	}
	if end := w.key(); end > string(r.GetKey()) {
		r.RangeEnd = []byte(end)
	} else if w.random.IntN(2) == 0 {
		r.RangeEnd = everyKey
	}
	w.add(r)
}

func (w *watchTrial) add(r *pb.WatchCreateRequest) {
	w.nextID++
	r.WatchId, w.watches[w.nextID] = w.nextID, r
	w.stream.send(createRequest(r))
}

// advance checks that a watch has got the changes up to and including a revision, and no others.
func (w *watchTrial) advance(id, through int64, response *pb.WatchResponse) {
	r, got, want := w.watches[id], "", ""
	for _, e := range response.GetEvents() {
		got += fmt.Sprint(e.GetKv().GetModRevision(), describeEvent(e))
	}
	for _, c := range w.changes {
		if c.revision < r.GetStartRevision() || c.revision > through || !kvproto.Contains(keyRange(r.GetKey(), r.GetRangeEnd()), []byte(c.key)) {
			continue
		}
		// What a compacted revision replaced is sent only if the watch began before the compaction.
		event := fmt.Sprint(c.revision, c.event)
		if r.GetPrevKv() && (c.revision > w.compacted || strings.HasPrefix(got, want+event+"(")) {
			event += c.was
		}
		want += event + ";"
	}
	if got != want || through+1 < r.GetStartRevision() {
		w.t.Fatalf("the watch %v got %q through revision %d, want %q", r, got, through, want)
	}
	r.StartRevision = through + 1
}

// receive checks the responses, until none has come for a while.
func (w *watchTrial) receive(patience time.Duration) {
	for {
		select {
		case r, open := <-w.responses:
			if !open {
				w.t.Fatal("the stream has ended")
			}
			w.check(r)
		case <-time.After(patience):
			return
		}
	}
}

func (w *watchTrial) check(r *pb.WatchResponse) {
	switch id, revision := r.GetWatchId(), r.GetHeader().GetRevision(); {
	case r.GetCreated() && !r.GetCanceled():
		w.created[id] = true
	case r.GetCanceled():
		if oldest := r.GetCompactRevision(); oldest > w.compacted || oldest <= w.watches[id].GetStartRevision() {
			w.t.Fatalf("the watch %v got %v, with the history compacted at %d", w.watches[id], r, w.compacted)
		}
		delete(w.watches, id)
		delete(w.created, id)
	case id == noWatch:
		w.progress = revision
		for id := range w.created {
			w.advance(id, revision, r)
		}
	default:
		w.advance(id, revision, r)
	}
}

func (w *watchTrial) step() {
	c, host := w.cluster, trialHosts[w.random.IntN(len(trialHosts))]
	switch n := w.random.IntN(20); {
	case n < 7:
		w.write()
	case n < 10:
		w.create()
	case n < 12:
		w.connect(host)
	case n < 15:
		w.stream.send(progressRequest)
	case n < 16:
		if to := w.latest - w.random.Int64N(20); to > w.compacted {
			w.compacted = to
			must(pb.NewKVClient(w.conns[c.Leader()]).Compact(w.t.Context(), &pb.CompactionRequest{Revision: to}))
		}
	case n < 17:
		c.Heal()
		c.Ready(trialHosts...)
		c.Isolate(host) // It lags, may stop leading, and soon needs a snapshot.
		time.Sleep(3 * time.Second)
	default:
		w.receive(10 * time.Millisecond)
	}
}

func TestResumedWatchesMatchAModelThroughPartitionsAndCompactions(t *testing.T) {
	seed := *watchSeed
	if seed == 0 {
		seed = rand.Uint64()
	}
	t.Logf("-watch-seed %d", seed)
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		c.KeepLog(2)
		c.Found(trialHosts...)
		w := &watchTrial{
			t: t, cluster: c, random: rand.New(rand.NewPCG(seed, 0)), hangUp: func() {},
			conns: map[string]*grpc.ClientConn{}, values: map[string]string{}, watches: map[int64]*pb.WatchCreateRequest{},
		}
		defer func() { w.hangUp() }()
		for _, host := range trialHosts {
			w.conns[host] = dial(t, serve(t, c.Node(host)))
			w.connect(host)
		}
		for range bubble.Size(250, 100) {
			w.step()
		}
		c.Heal()
		c.Ready(trialHosts...)
		w.add(&pb.WatchCreateRequest{Key: everyKey, StartRevision: w.latest + 1})
		w.write() // No watch starts in the future after this.
		w.receive(2 * time.Second)
		w.stream.send(progressRequest)
		if w.receive(time.Millisecond); w.progress != w.latest {
			t.Errorf("progress is %d, want %d", w.progress, w.latest)
		}
	})
}
