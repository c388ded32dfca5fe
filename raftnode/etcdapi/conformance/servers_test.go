package conformance

import (
	"math"
	"net/url"
	"testing"

	"go.etcd.io/etcd/server/v3/embed"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/quorate/quorate/internal/servetest"
)

// quorate is the path of the command.
var quorate string

func TestMain(m *testing.M) { servetest.Main(m, &quorate) }

// startEtcd runs an etcd of one member until the test ends, and returns its endpoint.
func startEtcd(t *testing.T, options ...grpc.ServerOption) string {
	anyPort := []url.URL{{Scheme: "http", Host: "127.0.0.1:0"}}
	config := embed.NewConfig()
	config.Dir, config.LogLevel, config.UnsafeNoFsync, config.EnableGRPCGateway = t.TempDir(), "panic", true, false
	config.ListenPeerUrls, config.AdvertisePeerUrls, config.ListenClientUrls, config.AdvertiseClientUrls = anyPort, anyPort, anyPort, anyPort
	config.InitialCluster, config.GRPCAdditionalServerOptions, config.BcryptCost = config.InitialClusterFromName(config.Name), options, 4
	etcd, err := embed.StartEtcd(config)
	check(t, err)
	t.Cleanup(etcd.Close)
	<-etcd.Server.ReadyNotify()
	return etcd.Clients[0].Addr().String()
}

func dial(t *testing.T, endpoint string) *grpc.ClientConn {
	conn, err := grpc.NewClient("passthrough:///"+endpoint, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy(),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)))
	check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
