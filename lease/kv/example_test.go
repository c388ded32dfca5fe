package kv_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"strconv"

	"github.com/quorate/quorate/lease/kv"
)

// keys stands for node.KV() or client.KV().
var keys *kv.Manager

// A copy of some keys is kept exact by listing them and watching from there, and by
// starting again if the watch falls too far behind.
func ExampleManager_Watch() {
	follow := func(ctx context.Context) error {
		addresses := map[string]string{}
		var revision uint64
		for page, err := range keys.Pages(ctx, "svc/web/") {
			if err != nil {
				return err
			}
			revision = page.Revision
			for _, entry := range page.Entries {
				addresses[entry.Key] = string(entry.Value)
			}
		}
		for update, err := range keys.Watch(ctx, "svc/web/", kv.After(revision)) {
			if err != nil {
				return err
			}
			for _, event := range update.Events {
				if event.Type == kv.EventDelete {
					delete(addresses, event.Key)
				} else {
					addresses[event.Key] = string(event.Value)
				}
			}
			fmt.Println(addresses, "may be out of date:", update.Interrupted != nil)
		}
		return nil
	}
	for {
		if err := follow(context.Background()); !errors.Is(err, kv.ErrHistoryGone) {
			log.Fatal(err)
		}
	}
}

// A counter that many processes can add to. A key that is absent is at revision zero.
func ExampleIfRevision() {
	ctx := context.Background()
	for {
		entry, err := keys.Get(ctx, "visits")
		if err != nil && !errors.Is(err, kv.ErrNotFound) {
			log.Fatal(err)
		}
		visits, _ := strconv.Atoi(string(entry.Value))
		_, err = keys.Put(ctx, "visits", []byte(strconv.Itoa(visits+1)), kv.IfRevision(entry.Revision))
		if err == nil {
			return
		}
		if !errors.Is(err, kv.ErrConflict) {
			log.Fatal(err)
		}
	}
}
