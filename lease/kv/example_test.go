package kv_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"strconv"
	"time"

	"github.com/quorate/quorate/lease/kv"
)

// keys stands for node.KV() or client.KV().
var keys *kv.Manager

// A listing and a watch from its revision together miss no change. A [kv.Mirror] does this for a
// program that only needs the keys as they are.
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

// A job moves from one list to another, unless another worker has taken it.
func ExampleManager_Txn() {
	ctx := context.Background()
	job, err := keys.Get(ctx, "queued/17")
	if err != nil {
		log.Fatal(err)
	}
	result, err := keys.Txn(ctx, kv.Txn{
		If:   []kv.Condition{kv.Key(job.Key).Revision(kv.Equal, job.Revision), kv.Key("paused").Absent()},
		Then: []kv.Op{kv.Delete{Keys: kv.Key(job.Key)}, kv.Put{Key: "running/17", Value: job.Value}},
		Else: []kv.Op{kv.Count{Keys: kv.Prefix("queued/")}},
	})
	switch {
	case err != nil:
		log.Fatal(err)
	case result.Succeeded:
		fmt.Println("taken at revision", result.Revision)
	default:
		fmt.Println("not taken; still queued:", result.Results[0].Count)
	}
}

func ExampleManager_Range() {
	page, err := keys.Range(context.Background(), kv.Range{Keys: kv.Prefix("audit/"), Reverse: true, Limit: 10})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("the last ten:", page.Entries, "and more:", page.More)
}

func ExampleAtRevision() {
	ctx := context.Background()
	now, err := keys.Get(ctx, "config")
	if err != nil {
		log.Fatal(err)
	}
	before, err := keys.Get(ctx, "config", kv.AtRevision(now.Revision-1))
	fmt.Println("the version before:", before, err)
}

func ExampleManager_Count() {
	queued, err := keys.Count(context.Background(), kv.Prefix("queued/"))
	fmt.Println(queued, err)
}

// The keys go at one revision, so no reader sees only some of them.
func ExampleManager_DeleteRange() {
	deleted, revision, err := keys.DeleteRange(context.Background(), kv.Prefix("cache/"))
	fmt.Println(deleted, revision, err)
}

func ExampleWithPrevious() {
	for update, err := range keys.Watch(context.Background(), "config/", kv.WithPrevious()) {
		if err != nil {
			log.Fatal(err)
		}
		for _, event := range update.Events {
			fmt.Println(event.Key, "was", event.Previous)
		}
	}
}

// A value that was overwritten stays readable until the history is trimmed past it.
func ExampleManager_TrimHistory() {
	ctx := context.Background()
	revision, err := keys.Put(ctx, "secret", []byte("rotated"))
	if err != nil {
		log.Fatal(err)
	}
	if err := keys.TrimHistory(ctx, revision); err != nil {
		log.Fatal(err)
	}
	history, err := keys.History(ctx)
	fmt.Println("readable:", history.Oldest, "to", history.Latest, err)
}

func ExampleManager_DeleteInBatches() {
	deleted, err := keys.DeleteInBatches(context.Background(), kv.Between("log/2025", "log/2026"))
	fmt.Println(deleted, err)
}

func ExampleManager_Mirror() {
	mirror, err := keys.Mirror(context.Background(), "svc/web/")
	if err != nil {
		log.Fatal(err)
	}
	defer mirror.Close()
	for {
		changed := mirror.Changed()
		fmt.Println(mirror.Page().Entries, "may be out of date:", mirror.Err())
		select {
		case <-changed:
		case <-mirror.Done():
			return
		}
	}
}

func ExampleManager_SetRetention() {
	fmt.Println(keys.SetRetention(context.Background(), kv.Retention{Age: 24 * time.Hour, Bytes: 1 << 30}))
}
