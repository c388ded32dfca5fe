package raftnode_test

import (
	"bytes"
	"io"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/archive"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/storage"
)

// rewritten returns a backup whose records have been passed through edit.
func rewritten(t *testing.T, backup []byte, edit func(key string, value []byte) []byte) io.Reader {
	t.Helper()
	r, err := archive.NewReader(bytes.NewReader(backup))
	check(t, err)
	applied, records, err := storage.ReadSnapshot(r)
	check(t, err)
	var snapshot, out bytes.Buffer
	check(t, errorOf(storage.WriteSnapshot(&snapshot, applied, func(visit func(key, value []byte) bool) error {
		return records(func(key, value []byte) bool { return visit(key, edit(string(key), value)) })
	})))
	check(t, errorOf(archive.Write(&out, r.Header, &snapshot)))
	return &out
}

func TestDigestIsTheSameForReplicasAndTheirBackup(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a", "b", "c")
		c.put("a", "k", "v")
		backup := c.backup("b")
		want, err := raftnode.InspectBackup(t.Context(), backup)
		check(t, c.CompareStates()) // It waits for the followers to catch up.
		check(t, err)
		hosts := append(c.followers(), c.Leader()) // The leader stops last, so no election adds an entry.
		for _, host := range hosts {
			check(t, c.Node(host).Close())
		}
		for _, host := range hosts {
			got, err := c.Inspect(host)
			if check(t, err); got.Applied != want.Applied || got.Digest != want.Digest || len(got.Digest) != 64 {
				t.Errorf("%s has %q at %d, and the backup %q at %d", host, got.Digest, got.Applied, want.Digest, want.Applied)
			}
		}
	})
}

func TestDigestCoversValuesAndErrorCodesButNoWording(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a")
		c.put("a", "k", "v")
		if _, err := c.Node("a").KV().Put(t.Context(), "k", nil, kv.IfAbsent(), kv.WithIdempotencyKey("once")); err == nil {
			t.Fatal("the put was not rejected")
		}
		backup := c.backup("a").Bytes()
		// digest returns the digest after an edit of the records under prefix.
		digest := func(prefix string, record proto.Message, edit func()) string {
			edited := false
			in, err := raftnode.InspectBackup(t.Context(), rewritten(t, backup, func(key string, value []byte) []byte {
				if !strings.HasPrefix(key, prefix) {
					return value
				}
				check(t, proto.Unmarshal(value, record))
				edit()
				value, err := proto.Marshal(record)
				check(t, err)
				edited = true
				return value
			}))
			if check(t, err); !edited {
				t.Fatalf("no key starts with %q", prefix)
			}
			return in.Digest
		}
		outcome, value, cursor := new(wire.Outcome), new(wire.KVRecord), new(wire.Cursor)
		byMachine := func(code, message string) func() {
			return func() { outcome.Rejection.Rejection = &wire.Rejection{Code: []byte(code), Message: []byte(message)} }
		}
		plain, rejected := digest("\x01k", outcome, func() {}), digest("\x01k", outcome, byMachine("full", "no room"))
		for what, holds := range map[string]bool{
			"ignore an error's message":  plain == digest("\x01k", outcome, func() { outcome.Rejection.Message = []byte("reworded") }),
			"ignore a machine's message": rejected == digest("\x01k", outcome, byMachine("full", "reworded")),
			"cover an error's codes":     plain != digest("\x01k", outcome, func() { outcome.Rejection.Codes = []string{"other"} }),
			"cover a machine's code":     rejected != digest("\x01k", outcome, byMachine("empty", "no room")),
			"cover a value":              plain != digest("\x04k", value, func() { value.Value = []byte("w") }),
			"be empty inside an entry":   digest("\x01c", cursor, func() { cursor.Ahead = 1 }) == "",
		} {
			if !holds {
				t.Errorf("the digest should %s", what)
			}
		}
	})
}
