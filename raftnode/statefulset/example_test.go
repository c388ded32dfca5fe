package statefulset_test

import (
	"context"
	"log"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/statefulset"
	"github.com/quorate/quorate/transport/auth"
)

func ExampleStart() {
	credentials, err := auth.Load("/etc/quorate")
	if err != nil {
		log.Fatal(err)
	}
	node, err := statefulset.Start(context.Background(), "myapp", raftnode.Config{
		Dir:    "/var/lib/myapp/data",
		Listen: os.Getenv("POD_IP"),
		Seeds:  []string{"myapp"}, // The headless service.
		TLS:    credentials,
		Logger: slog.Default(),
	})
	if err != nil {
		log.Fatal(err)
	}

	terminated := make(chan os.Signal, 1)
	signal.Notify(terminated, syscall.SIGTERM)
	select {
	case <-node.Done():
		log.Fatal(node.Err())
	case <-terminated:
	}
	// This waits until the cluster can do without the node, within the pod's grace period.
	if err := node.Shutdown(context.Background()); err != nil {
		log.Print(err)
	}
}
