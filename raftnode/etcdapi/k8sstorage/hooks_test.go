package k8sstorage

import (
	"context"
	"fmt"
	"strconv"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/apis/example"
	"k8s.io/apiserver/pkg/storage/etcd3"
	"k8s.io/apiserver/pkg/storage/value"

	"github.com/quorate/quorate/internal/servetest"
)

// This file has the functions that the exported tests take as arguments.

// wantStored checks that a key holds a pod, without what the store derives from the key's metadata.
func (s *store) wantStored(ctx context.Context, t *testing.T, key string) {
	found, err := s.client.Get(ctx, key)
	if check(t, err); len(found.Kvs) != 1 {
		t.Fatalf("%s is not stored", key)
	}
	data, _, err := s.prefixer.TransformFromStorage(ctx, found.Kvs[0].Value, value.DefaultContext(key))
	check(t, err)
	var pod example.Pod
	if check(t, runtime.DecodeInto(s.codec, data, &pod)); pod.ResourceVersion != "" {
		t.Errorf("%s is stored with a resource version: %v", key, pod)
	}
}

func (s *store) advance(ctx context.Context, t *testing.T) (revision int64) {
	put, err := s.client.Put(ctx, "unrelated", "")
	check(t, err)
	return put.Header.Revision
}

// compact compacts as kube-apiserver does, and waits until the store has learned of it.
func (s *store) compact(ctx context.Context, t *testing.T, resourceVersion string) {
	revision, err := strconv.ParseInt(resourceVersion, 10, 64)
	check(t, err)
	s.compactions, _, _, err = etcd3.Compact(ctx, s.client, s.compactions, revision)
	check(t, err)
	servetest.Eventually(t, "the store knows of the compaction", func() error {
		if known := s.CompactRevision(); known != revision {
			return fmt.Errorf("it has %d, and not %d", known, revision)
		}
		return nil
	})
}

// wantReads checks how many objects a listing has read, and in how many requests. The store doubles the size of
// its pages until it has found enough.
func (s *store) wantReads(t *testing.T, pageSize, objects uint64) {
	requests := uint64(1)
	for size, read := pageSize, pageSize; size > 0 && read < objects; requests++ {
		size *= 2
		read += size
	}
	if got := s.prefixer.GetReadsAndReset(); got != objects {
		t.Errorf("%d objects were read, want %d", got, objects)
	}
	if got := s.reads.GetReadsAndReset() + s.reads.GetStreamReadsAndReset(); got != requests {
		t.Errorf("%d requests were made, want %d", got, requests)
	}
}

func (s *store) keys(ctx context.Context) (keys []string, err error) {
	found, err := s.client.Get(ctx, "/pods/", clientv3.WithPrefix(), clientv3.WithKeysOnly())
	if err != nil {
		return nil, err
	}
	for _, kv := range found.Kvs {
		keys = append(keys, string(kv.Key))
	}
	return keys, nil
}
