package k8sstorage

import (
	"context"
	"errors"
	"net/url"
	"sync/atomic"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/kubernetes"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/apis/example"
	examplev1 "k8s.io/apiserver/pkg/apis/example/v1"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/etcd3"
	storagetesting "k8s.io/apiserver/pkg/storage/testing"
	"k8s.io/apiserver/pkg/storage/value"
	"k8s.io/utils/clock"

	"github.com/quorate/quorate/internal/servetest"
)

// quorate is the path of the command.
var quorate string

func TestMain(m *testing.M) { servetest.Main(m, &quorate) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// startServer runs an empty server of the kind that -server names, and returns its endpoints.
func startServer(t *testing.T) []string {
	if *server == "quorate" {
		return servetest.Found(t, quorate, "a").Endpoints("a")
	}
	anyPort := []url.URL{{Scheme: "http", Host: "127.0.0.1:0"}}
	config := embed.NewConfig()
	config.Dir, config.LogLevel, config.UnsafeNoFsync, config.EnableGRPCGateway = t.TempDir(), "panic", true, false
	config.ListenPeerUrls, config.AdvertisePeerUrls, config.ListenClientUrls, config.AdvertiseClientUrls = anyPort, anyPort, anyPort, anyPort
	config.InitialCluster, config.WatchProgressNotifyInterval = config.InitialClusterFromName(config.Name), time.Second
	etcd, err := embed.StartEtcd(config)
	check(t, err)
	t.Cleanup(etcd.Close)
	<-etcd.Server.ReadyNotify()
	return []string{etcd.Clients[0].Addr().String()}
}

var pods = schema.GroupResource{Resource: "pods"}

// store is Kubernetes's store of pods, with the means that its tests need to observe and disturb it.
type store struct {
	storage.Interface
	client      *clientv3.Client
	reads       *storagetesting.KVRecorder
	lists       *storagetesting.KubernetesRecorder
	codec       *breakableCodec
	prefixer    *storagetesting.PrefixTransformer
	transformer *replaceableTransformer
	// compactions counts those that have been made, as Kubernetes does in a key.
	compactions int64
}

func newStore(t *testing.T) *store {
	client, err := kubernetes.New(clientv3.Config{Endpoints: startServer(t), Logger: zap.NewNop()})
	check(t, err)
	t.Cleanup(func() { _ = client.Close() })
	scheme := runtime.NewScheme()
	check(t, errors.Join(example.AddToScheme(scheme), examplev1.AddToScheme(scheme)))
	s := &store{
		client: client.Client, lists: storagetesting.NewKubernetesRecorder(client.Kubernetes),
		codec:    &breakableCodec{Codec: serializer.NewCodecFactory(scheme).LegacyCodec(examplev1.SchemeGroupVersion)},
		prefixer: storagetesting.NewPrefixTransformer([]byte("test!"), false), transformer: new(replaceableTransformer),
	}
	s.transformer.set(s.prefixer)
	s.reads = storagetesting.NewKVRecorder(client.KV, s.lists)
	client.KV, client.Kubernetes = s.reads, s.lists

	compactor := etcd3.NewCompactor(client.Client, 0, clock.RealClock{}, nil)
	t.Cleanup(compactor.Stop)
	leases := etcd3.NewDefaultLeaseManagerConfig()
	leases.ReuseDurationSeconds = 1
	versioner := storage.APIObjectVersioner{}
	inner, err := etcd3.New(client, compactor, s.codec, func() runtime.Object { return new(example.Pod) }, func() runtime.Object { return new(example.PodList) },
		"", "/pods/", pods, s.transformer, leases, etcd3.NewDefaultDecoder(s.codec, versioner), versioner)
	check(t, err)
	t.Cleanup(inner.Close)
	s.Interface = inner
	return s
}

// replaceableTransformer lets a test change the transformer of a store, which keeps it in a private field.
type replaceableTransformer struct {
	current atomic.Pointer[value.Transformer]
}

func (r *replaceableTransformer) get() value.Transformer  { return *r.current.Load() }
func (r *replaceableTransformer) set(t value.Transformer) { r.current.Store(&t) }

func (r *replaceableTransformer) TransformFromStorage(ctx context.Context, data []byte, c value.Context) ([]byte, bool, error) {
	return r.get().TransformFromStorage(ctx, data, c)
}

func (r *replaceableTransformer) TransformToStorage(ctx context.Context, data []byte, c value.Context) ([]byte, error) {
	return r.get().TransformToStorage(ctx, data, c)
}

func (s *store) UpdateTransformer(modify storagetesting.TransformerModifier) (undo func()) {
	old := s.transformer.get()
	s.transformer.set(modify(old))
	return func() { s.transformer.set(old) }
}

func (s *store) UpdatePrefixTransformer(modify storagetesting.PrefixTransformerModifier) (undo func()) {
	return s.UpdateTransformer(func(value.Transformer) value.Transformer { return modify(new(*s.prefixer)) })
}

var errBroken = errors.New("bits flipped")

type breakableCodec struct {
	runtime.Codec
	broken atomic.Bool
}

func (c *breakableCodec) Decode(data []byte, kind *schema.GroupVersionKind, into runtime.Object) (runtime.Object, *schema.GroupVersionKind, error) {
	if c.broken.Load() {
		return nil, nil, errBroken
	}
	return c.Codec.Decode(data, kind, into)
}

type brokenTransformer struct{ value.Transformer }

func (brokenTransformer) TransformFromStorage(context.Context, []byte, value.Context) ([]byte, bool, error) {
	return nil, false, errBroken
}

// corruptObjectError returns an error of the private type by which the store knows a corrupt object.
func corruptObjectError(ctx context.Context) error {
	_, _, err := etcd3.WithCorruptObjErrorHandlingTransformer(brokenTransformer{}).TransformFromStorage(ctx, nil, nil)
	return err
}
