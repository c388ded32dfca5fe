package auth_test

import (
	"context"
	"errors"
	"log"
	"strings"

	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/transport/auth"
)

// A node that keeps each client to the keys under its own name.
func Example() {
	creds, err := auth.Load("/etc/quorate")
	if err != nil {
		log.Fatal(err)
	}
	node, err := raftnode.Start(context.Background(), raftnode.Config{
		Dir: "/var/lib/app", Advertise: "app-0.app:7400", TLS: creds,
		Authorize: func(_ context.Context, r auth.Request) error {
			switch r.Action {
			case auth.ReadKey, auth.ReadPrefix, auth.WriteKey:
				if r.Caller.Role == auth.Client && !strings.HasPrefix(r.Key, r.Caller.Name+"/") {
					return errors.New("a client's keys start with its name")
				}
			}
			return nil
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer node.Close()
}
