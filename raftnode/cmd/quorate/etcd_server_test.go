//go:build unix

package main

import (
	"net"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/quorate/quorate/internal/hostport"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/transport/auth"
)

func TestServeSpeaksEtcdsAPIUntilItShutsDown(t *testing.T) {
	t.Parallel()
	own, etcd := freeAddress(t), freeAddress(t)
	node := spawn(t, "serve", "--dir", t.TempDir(), "--listen", own, "--election-timeout", "50ms", "--etcd", "HTTP://"+etcd+"/").
		says("serving etcd's API", "url=http://"+etcd)
	conn, err := grpc.NewClient(etcd, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if _, err := pb.NewKVClient(conn).Put(t.Context(), &pb.PutRequest{Key: []byte("k"), Value: []byte("v")}); err != nil {
		t.Fatal(err)
	}
	begin(t, nil, "", "--json", "--seeds", own, "get", "k").exits(0).prints(`{"value": "v"}`)
	list, err := pb.NewClusterClient(conn).MemberList(t.Context(), &pb.MemberListRequest{})
	if err != nil || strings.Join(list.GetMembers()[0].GetClientURLs(), " ") != "http://"+etcd {
		t.Errorf("the member list is %v, %v", list, err)
	}
	node.signal(syscall.SIGTERM)
	if log := node.exits(0).stderr.String(); strings.Contains(log, "WARN") || strings.Contains(log, "ERROR") {
		t.Errorf("the shutdown was not orderly:\n%s", log)
	}
}

func TestABadEtcdAddressIsRefusedBeforeAnythingIsFounded(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	dir := filepath.Join(t.TempDir(), "data")
	serve := func(flags ...string) *invocation {
		return begin(t, nil, "", append([]string{"serve", "--dir", dir, "--listen", "127.0.0.1:0"}, flags...)...)
	}
	serve("--etcd", taken.Addr().String()).exits(exitFailed, "--etcd", "in use")
	serve("--etcd", "2379").exits(exitUsage, "--etcd", "such as 127.0.0.1:2379")
	serve("--etcd", ":0").exits(exitUsage, "--etcd", "only for loopback", "--insecure")
	serve("--etcd", "https://127.0.0.1:0").exits(exitUsage, "--etcd", "--certs")
	serve("--etcd", "unix://etcd.sock").exits(exitUsage, "--etcd", "HOST:PORT")
	serve("--etcd", "http://127.0.0.1:1,http://127.0.0.1:2").exits(exitUsage, "--etcd", "one HOST:PORT")
	serve("--etcd", "127.0.0.1:0", "--etcd-advertise", "0.0.0.0:2379").exits(exitUsage, "--etcd-advertise", "wildcard")
	serve("--etcd-advertise", "a:2379").exits(exitUsage, "needs --etcd")
	serve("--etcd", "127.0.0.1:0", "--tag", "quorate/etcd=x").exits(exitUsage, "--etcd-advertise")
	if exists(dir) {
		t.Error("a refused start left a directory behind")
	}
}

func TestTheURLThatEtcdsClientsAreGiven(t *testing.T) {
	certs := &auth.Credentials{}
	for _, c := range []struct {
		etcd, advertise string
		config          raftnode.Config
		want            string // A URL whose port is the listener's if it is left out, or a part of the error.
	}{
		{"LocalHost", "", raftnode.Config{}, "http://localhost:"},
		{"[::1]:1", "", raftnode.Config{TLS: certs}, "https://[::1]:"},
		{":1", "", raftnode.Config{TLS: certs, Listen: ":7400", Advertise: "a.test"}, "https://a.test:"},
		{"0.0.0.0", "", raftnode.Config{Insecure: true, Listen: "a.test:0"}, "http://a.test:"},
		{":1", "b.test", raftnode.Config{TLS: certs}, "https://b.test:2379"},
		{"localhost:1", "https://proxy.test:443", raftnode.Config{}, "https://proxy.test:443"},
		{"http://localhost:1", "", raftnode.Config{TLS: certs, MixedTLS: true}, "http://localhost:"},
		{":1", "", raftnode.Config{TLS: certs, Listen: ":7400"}, "clients cannot dial"},
		{"http://localhost:1", "", raftnode.Config{TLS: certs}, "only TLS"},
		{":1", "", raftnode.Config{TLS: certs, MixedTLS: true}, "keep --insecure"},
	} {
		p, err := parseEtcdEndpoint(c.etcd, hostport.ParseListen)
		if err == nil {
			err = p.checkSecurity(c.config)
		}
		if err == nil {
			p, err = p.advertised(c.advertise, c.config)
		}
		if got := p.scheme + "://" + p.address(); err == nil && got != c.want || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("--etcd %q --etcd-advertise %q gave %s, %v; want %s", c.etcd, c.advertise, got, err, c.want)
		}
	}
}
