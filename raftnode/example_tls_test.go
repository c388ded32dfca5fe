package raftnode_test

import (
	"context"
	"fmt"
	"log"

	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/transport/auth"
)

// The first step from plaintext to TLS restarts each node like this. Once the move is safe to
// finish, restart each again without MixedTLS and Insecure.
func ExampleTLSMigration() {
	creds, err := auth.Load("/etc/app/certs")
	if err != nil {
		log.Fatal(err)
	}
	node, err := raftnode.Start(context.Background(), raftnode.Config{
		Dir: "/var/lib/app", Listen: "10.0.0.1:7400", Seeds: []string{"app:7400"},
		TLS: creds, MixedTLS: true, Insecure: true,
	})
	if err != nil {
		log.Fatal(err)
	}
	defer node.Close()

	if move := node.Status().TLSMigration; !move.Safe {
		fmt.Println("waiting for", move.WaitingFor)
		for _, caller := range move.Callers {
			fmt.Println(caller.Name, "has used plaintext from", caller.Address)
		}
	}
}
