package raftnode_test

import (
	"context"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"go.uber.org/goleak"

	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode"
)

// The tests in this file use real directories and loopback.

func TestMain(m *testing.M) {
	// Most tests have a few MiB of live heap, so the collector would run almost constantly. This
	// spaces its cycles out. Unlike a higher GOGC, it does not multiply the heaps of the large tests.
	ballast := make([]byte, 32<<20)
	defer runtime.KeepAlive(ballast)
	goleak.VerifyTestMain(m)
}

func start(t *testing.T, config raftnode.Config) *raftnode.Node {
	t.Helper()
	node, err := raftnode.Start(t.Context(), config)
	check(t, err)
	t.Cleanup(func() { check(t, node.Close()) })
	return node
}

func TestDirAloneIsAWorkingClusterThatSurvivesARestart(t *testing.T) {
	ctx, config := within(t, time.Minute), raftnode.Config{Dir: filepath.Join(t.TempDir(), "new", "dir")}
	node := start(t, config)
	check(t, errorOf(node.KV().Put(ctx, "k", []byte("v"))))
	check(t, node.Ready(ctx))
	before := node.Status()
	check(t, node.Shutdown(ctx))
	check(t, node.Shutdown(ctx))
	wantError(t, node.Err(), raftnode.ErrClosed)
	wantError(t, node.Ready(ctx), raftnode.ErrClosed)
	wantError(t, errorOf(node.KV().Put(ctx, "k", nil)), raftnode.ErrClosed, raftnode.ErrNotApplied)

	node = start(t, config)
	check(t, node.Ready(ctx))
	entry, err := node.KV().Get(ctx, "k")
	check(t, err)
	roster, err := node.Members().List(ctx)
	check(t, err)
	after := node.Status()
	if string(entry.Value) != "v" || after.ID != before.ID || after.Leader != before.Name || roster.Members[0].Address != after.Address {
		t.Fatalf("after the restart: entry %+v, status %+v, roster %+v", entry, after, roster)
	}
}

func TestBadConfigReportsAllItsFaultsAtOnce(t *testing.T) {
	_, err := raftnode.Start(t.Context(), raftnode.Config{
		Name: "a,b", ID: "7", ClusterID: "x", Cluster: "a\nb", Zone: "\x00", Tags: map[string]string{"k": strings.Repeat("v", 5000)},
		Listen: "localhost:99999", Advertise: "http://localhost:7400/", Seeds: []string{"192.0.2.1"},
		Founders: strings.Split("abcdefghij", ""), ElectionTimeout: -time.Second, Memory: 1,
	})
	wantError(t, err, raftnode.ErrInvalid, raftnode.ErrLimit, membership.ErrBadName)
	for _, field := range []string{
		"Dir", "Name", "ID", "ClusterID", "Cluster", "Zone", "Tags", "Listen", "Advertise", "Seeds", "Founders", "ElectionTimeout", "Memory",
	} {
		wantWords(t, err.Error(), "\n"+field+": ")
	}
	wantWords(t, err.Error(), "such as localhost:7400")
}

func TestUnusableAddressesAreRefusedAtStartWithTheRemedy(t *testing.T) {
	for _, test := range []struct {
		config raftnode.Config
		remedy string
	}{
		{raftnode.Config{Advertise: "0.0.0.0:7400", Insecure: true}, "give the host name or IP address"},
		{raftnode.Config{Advertise: "[::]", Insecure: true}, "give the host name or IP address"},
		{raftnode.Config{Listen: "0.0.0.0:7400", Insecure: true}, "set Advertise"},
		{raftnode.Config{Listen: ":7400", Insecure: true}, "set Advertise"},
		{raftnode.Config{Listen: ":7400", Advertise: "localhost"}, "set Insecure"},
		{raftnode.Config{Advertise: "app.test"}, "set Insecure"},
	} {
		test.config.Dir = filepath.Join(t.TempDir(), "dir")
		_, err := raftnode.Start(t.Context(), test.config)
		wantError(t, err, raftnode.ErrInvalid)
		wantWords(t, err.Error(), test.remedy)
		wantError(t, errorOf(os.Stat(test.config.Dir)), fs.ErrNotExist)
	}
}

// contents describes every file below dir. It does not open the lock file, since
// closing it would release the lock of a node in this process.
func contents(t *testing.T, dir string) map[string]string {
	t.Helper()
	files := map[string]string{}
	check(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil {
			files[path] = fmt.Sprint(info.Size(), info.ModTime())
		}
		return err
	}))
	return files
}

func TestDirectoryThatIsNotThisNodesIsRefusedByNameAndLeftUntouched(t *testing.T) {
	dir := t.TempDir()
	refused := func(config raftnode.Config, want error, words ...string) {
		t.Helper()
		before := contents(t, dir)
		config.Dir = dir
		_, err := raftnode.Start(t.Context(), config)
		wantError(t, err, want)
		wantWords(t, err.Error(), append(words, dir)...)
		if after := contents(t, dir); !maps.Equal(before, after) {
			t.Fatalf("the directory went from %v to %v", before, after)
		}
	}

	node := start(t, raftnode.Config{Dir: dir, Cluster: "prod"})
	check(t, node.Ready(within(t, time.Minute)))
	_, err := raftnode.Start(t.Context(), raftnode.Config{Dir: dir + "/.", Listen: node.Status().Address})
	wantError(t, err, raftnode.ErrDirInUse)
	wantWords(t, err.Error(), dir)
	check(t, errorOf(node.KV().Put(t.Context(), "k", nil)))
	check(t, node.Close())

	refused(raftnode.Config{Cluster: "test"}, raftnode.ErrForeignDir, `"prod"`, `"test"`)
	refused(raftnode.Config{ClusterID: uuid.NewString()}, raftnode.ErrForeignDir, `"prod"`)

	path := filepath.Join(dir, "IDENTITY")
	identity, err := os.ReadFile(path)
	check(t, err)
	check(t, os.WriteFile(path, regexp.MustCompile(`(format\W+)1`).ReplaceAll(identity, []byte("${1}2")), 0o600))
	refused(raftnode.Config{}, raftnode.ErrNewerFormat)

	_, err = raftnode.Start(t.Context(), raftnode.Config{Dir: filepath.Join(path, "below-a-file")})
	wantWords(t, fmt.Sprint(err), path)
}

func TestCloseReturnsWhileASeedAcceptsAndNeverAnswers(t *testing.T) {
	mute, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	check(t, err)
	defer mute.Close()
	config := raftnode.Config{Dir: t.TempDir(), Seeds: []string{mute.Addr().String()}, ElectionTimeout: 10 * time.Minute}
	node := start(t, config)
	held, err := mute.Accept()
	check(t, err)
	defer held.Close()
	caller, err := new(net.Dialer).DialContext(t.Context(), "tcp", node.Status().Address)
	check(t, err)
	defer caller.Close()

	waiting := make(chan error)
	go func() { waiting <- errorOf(node.KV().Put(context.Background(), "k", nil)) }()
	check(t, node.Close())
	wantError(t, <-waiting, raftnode.ErrClosed, raftnode.ErrNotApplied)

	config.Listen = node.Status().Address
	start(t, config)
}
