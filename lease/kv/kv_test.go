package kv_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/rsm/rsmtest"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/lease/kv/kvsvc"
	"github.com/quorate/quorate/lease/leasesvc"
)

type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

func must(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// store is keys and leases on a log of their own.
type store struct {
	*kv.Manager
	t       failer
	log     *rsmtest.Log
	service *kvsvc.Service
	leases  *lease.Manager
}

func newStore(t failer) *store {
	log, err := rsmtest.New(nil)
	must(t, err)
	s := &store{Manager: kvsvc.NewManager(log), t: t, log: log, leases: leasesvc.NewManager(log)}
	s.setProtocol(wire.Protocol)
	s.restart()
	return s
}

func (s *store) setProtocol(to uint32) {
	must(s.t, s.log.State().Set(rsm.StoredKey(rsm.Core, []byte(rsm.VersionsKey)), rsm.Encode(&wire.Versions{Protocol: to})))
}

// trim runs the leader's trimmer, at the given time, until it has nothing more to do.
func (s *store) trim(now time.Time) (steps int) {
	task, event := s.service.Lead(rsm.Leadership{})[0], rsm.TaskEvent(rsm.StateChanged{})
	for ; ; steps, event = steps+1, (rsm.RequestDone{}) {
		effects, err := task.Step(rsm.Moment{Time: now}, event)
		if must(s.t, err); effects.Request == nil {
			return steps
		}
		must(s.t, s.log.Commit(s.log.Step(rsm.Command{Service: rsm.KV, Body: effects.Request.Command}))[0].Err)
	}
}

func (s *store) history() kv.History {
	h, err := s.History(context.Background())
	must(s.t, err)
	return h
}

// stored counts the records of the key service whose keys start with one of the given letters.
func (s *store) stored(spaces string) (n int) {
	for key := range rsm.NewView(s.log.State(), rsm.KV, 0).Prefix(nil) {
		n += strings.Count(spaces, string(key[:1]))
	}
	return n
}

func (s *store) restart() {
	leases := leasesvc.New()
	s.service = kvsvc.New(leases)
	must(s.t, s.log.Restart(map[rsm.ServiceID]rsm.Service{rsm.Leases: leases, rsm.KV: s.service}))
}

func (s *store) grant(ttl time.Duration) lease.ID {
	l, err := s.leases.Grant(context.Background(), ttl)
	must(s.t, err)
	return l.ID
}

func (s *store) put(key string, value []byte, id lease.ID) {
	s.t.Helper()
	_, err := s.Put(context.Background(), key, value, kv.WithLease(id))
	must(s.t, err)
}

// try runs a command in a transaction that is never committed.
func (s *store) try(state rsm.Reader, command []byte) error {
	_, err := rsm.Begin(state).Run(rsm.KV, rsm.Stamp{Position: 1}, func(tx *rsm.Tx) ([]byte, error) {
		return s.service.Apply(tx, command)
	})
	return err
}

func encode(m proto.Message) []byte {
	body, err := proto.Marshal(m)
	if err != nil {
		panic(err)
	}
	return body
}

func putOf(key string, value []byte, id lease.ID) []byte {
	return encode(&wire.KVCommand{Kind: wire.KVCommand_KIND_PUT, Key: []byte(key), Value: value, Lease: uint64(id)})
}

func txnOf(ops ...*wire.KVOp) []byte {
	return encode(&wire.KVCommand{Kind: wire.KVCommand_KIND_TXN, Txn: &wire.KVTxn{Then: ops}})
}

func deleteOf(key string) []byte {
	return encode(&wire.KVCommand{Kind: wire.KVCommand_KIND_DELETE, Key: []byte(key)})
}

func TestKeyOfAnOverdueLeaseStaysUntilTheLeaseEnds(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		s := newStore(t)
		id := s.grant(time.Second)
		s.put("kept", []byte("old"), id)
		s.put("rescued", nil, id)
		time.Sleep(time.Second)

		if _, err := s.Put(t.Context(), "kept", []byte("new"), kv.WithLease(id)); !errors.Is(err, lease.ErrNotFound) {
			t.Errorf("a put on an overdue lease: %v", err)
		}
		if e, err := s.Get(t.Context(), "kept"); err != nil || string(e.Value) != "old" {
			t.Errorf("before the reap, Get = %+v, %v", e, err)
		}
		s.put("rescued", nil, s.grant(time.Hour))

		reap := encode(&wire.LeaseCommand{Kind: wire.LeaseCommand_KIND_REAP, Ids: []uint64{uint64(id)}})
		_, err := s.log.Propose(t.Context(), rsm.Command{Service: rsm.Leases, Body: reap})
		must(t, err)
		if left, err := s.List(t.Context(), ""); err != nil || len(left) != 1 || left[0].Key != "rescued" {
			t.Errorf("after the reap, List = %+v, %v", left, err)
		}
	})
}

// watchedConn notes each query and the size of its reply.
type watchedConn struct {
	rsm.Conn
	sizes []int
	stale []bool
}

func (c *watchedConn) Query(ctx context.Context, query rsm.Query) ([]byte, error) {
	reply, err := c.Conn.Query(ctx, query)
	c.sizes, c.stale = append(c.sizes, len(reply)), append(c.stale, query.Stale)
	return reply, err
}

func TestListComesInBoundedPages(t *testing.T) {
	for name, c := range map[string]struct{ keys, valueBytes, pages int }{
		"many keys":    {10_001, 1, 2},
		"exactly full": {10_000, 300, 1},
		"large values": {5, kv.MaxValueBytes, 3},
	} {
		s := newStore(t)
		s.put("p.", nil, 0)
		s.put("p0", nil, 0)
		value := bytes.Repeat([]byte{7}, c.valueBytes)
		for i := range c.keys {
			s.put(fmt.Sprintf("p/%05d", i), value, 0)
		}
		conn := &watchedConn{Conn: s.log}
		entries, err := kvsvc.NewManager(conn).List(t.Context(), "p/", kv.Stale())
		must(t, err)
		if len(entries) != c.keys || len(conn.sizes) != c.pages || slices.Max(conn.sizes) >= 4<<20 || slices.Contains(conn.stale, false) {
			t.Fatalf("%s: %d entries in pages of %v bytes, stale %v", name, len(entries), conn.sizes, conn.stale)
		}
		for i, e := range entries {
			if e.Key != fmt.Sprintf("p/%05d", i) || !bytes.Equal(e.Value, value) {
				t.Fatalf("%s: entry %d is %q, with %d bytes", name, i, e.Key, len(e.Value))
			}
		}
	}
}

func TestReadIsStaleOnlyOnRequest(t *testing.T) {
	s := newStore(t)
	s.put("a", nil, 0)
	conn := &watchedConn{Conn: s.log}
	_, fresh := kvsvc.NewManager(conn).Get(t.Context(), "a")
	_, stale := kvsvc.NewManager(conn).Get(t.Context(), "a", kv.Stale())
	if err := errors.Join(fresh, stale); err != nil || !slices.Equal(conn.stale, []bool{false, true}) {
		t.Errorf("stale: %v, %v", conn.stale, err)
	}
}

func TestInputPastALimitNeverReachesTheLog(t *testing.T) {
	s := newStore(t)
	longest := strings.Repeat("k", kv.MaxKeyBytes)
	for _, c := range []struct {
		key   string
		value []byte
		want  error
		says  string
	}{
		{"", nil, rsm.ErrInvalid, "empty"},
		{longest + "k", nil, rsm.ErrLimit, "4 KiB"},
		{"k", make([]byte, kv.MaxValueBytes+1), rsm.ErrLimit, "1 MiB"},
	} {
		_, put := s.Put(t.Context(), c.key, c.value)
		errs := []error{put, rsmtest.CheckRemote(s.service, putOf(c.key, c.value, 0))}
		if c.value == nil {
			_, del := s.Delete(t.Context(), c.key)
			_, get := s.Get(t.Context(), c.key)
			errs = append(errs, del, get, rsmtest.CheckRemote(s.service, deleteOf(c.key)))
		}
		for _, err := range errs {
			if !errors.Is(err, c.want) || !strings.Contains(err.Error(), c.says) || len(err.Error()) > 300 {
				t.Errorf("got %v, want a short %v that says %q", err, c.want, c.says)
			}
		}
		if !errors.Is(put, rsm.ErrNotApplied) || s.log.Index() != 0 {
			t.Errorf("%v, with %d entries in the log", put, s.log.Index())
		}
	}
	if _, err := s.List(t.Context(), longest+"k"); !errors.Is(err, rsm.ErrLimit) {
		t.Errorf("listing a prefix that is too long: %v", err)
	}
	s.put(longest, make([]byte, kv.MaxValueBytes), s.grant(time.Hour))
}

// commandsOfANewerBuild are ones that this build must refuse whole, not apply in part.
func commandsOfANewerBuild() [][]byte {
	newerRange := &wire.KVRange{}
	newerRange.ProtoReflect().SetUnknown(protowire.AppendVarint(protowire.AppendTag(nil, 99, protowire.VarintType), 1))
	return [][]byte{
		encode(&wire.KVCommand{Kind: 99, Key: []byte("a")}),
		txnOf(&wire.KVOp{Kind: wire.KVOp_KIND_TXN, Txn: &wire.KVTxn{Otherwise: []*wire.KVOp{{Kind: wire.KVOp_KIND_COUNT, Keys: newerRange}}}}),
		protowire.AppendVarint(protowire.AppendTag(putOf("a", nil, 0), 99, protowire.VarintType), 1),
		protowire.AppendBytes(protowire.AppendTag(putOf("a", nil, 0), 6, protowire.BytesType),
			protowire.AppendVarint(protowire.AppendTag(encode(&wire.KVFence{Key: []byte("a"), Token: 1}), 99, protowire.VarintType), 1)),
	}
}

func TestUnknownInputIsRefusedAndStopsTheNodeOnceCommitted(t *testing.T) {
	s := newStore(t)
	for _, input := range append(commandsOfANewerBuild(), nil, []byte{0xff}) {
		_, query := s.log.Query(t.Context(), rsm.Query{Service: rsm.KV, Body: input})
		if check := rsmtest.CheckRemote(s.service, input); !errors.Is(check, rsm.ErrInvalid) || !errors.Is(query, rsm.ErrInvalid) {
			t.Errorf("%x: Check says %v, and Query %v", input, check, query)
		}
		if err := s.try(s.log.State(), input); err == nil || rsm.IsRejection(err) {
			t.Errorf("Apply(%x) = %v", input, err)
		}
	}
}

func TestMessagesNameTheKey(t *testing.T) {
	s := newStore(t)
	_, get := s.Get(t.Context(), "a\n")
	_, del := s.Delete(t.Context(), "a\n")
	_, put := s.Put(t.Context(), "a\n", nil, kv.WithLease(9))
	for got, want := range map[string]string{
		fmt.Sprint(get): `get "a\n": no such key`,
		fmt.Sprint(del): `delete "a\n": no such key`,
		fmt.Sprint(put): `put "a\n": attach to lease 9: the lease is unknown: this cluster never granted it`,

		rsmtest.Describe(s.service, putOf("a\n", []byte("xy"), 0)): `put "a\n" (2 bytes)`,
		rsmtest.Describe(s.service, deleteOf("a\n")):               `delete "a\n"`,
	} {
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func FuzzCheckedCommandNeverStopsTheNode(f *testing.F) {
	for _, seed := range append(commandsOfANewerBuild(), putOf("a", []byte("x"), 0), putOf("b", nil, 1), putOf("a", nil, 9), deleteOf("a")) {
		f.Add(seed)
	}
	f.Add(txnOf(&wire.KVOp{Kind: wire.KVOp_KIND_DELETE, Keys: &wire.KVRange{}, Previous: true}, &wire.KVOp{Kind: wire.KVOp_KIND_RANGE, Keys: &wire.KVRange{}, Revision: 1}))
	f.Add(encode(&wire.KVCommand{Kind: wire.KVCommand_KIND_TRIM, Trim: &wire.KVTrim{Floor: 2}}))
	f.Fuzz(func(t *testing.T, input []byte) {
		s := newStore(t)
		id := s.grant(time.Hour)
		s.put("a", nil, id)
		rsmtest.Describe(s.service, input)
		if _, err := s.log.Query(t.Context(), rsm.Query{Service: rsm.KV, Body: input}); err != nil &&
			!errors.Is(err, rsm.ErrInvalid) && !errors.Is(err, rsm.ErrLimit) && !errors.Is(err, kv.ErrFutureRevision) {
			t.Fatalf("as a query: %v", err)
		}
		if rsmtest.CheckRemote(s.service, input) != nil {
			return
		}
		// The log panics on whatever would stop a node.
		s.log.Commit(s.log.Step(rsm.Command{Service: rsm.KV, Body: input}))
		must(t, s.leases.Revoke(t.Context(), id))
		left, err := s.List(t.Context(), "")
		if err != nil || slices.ContainsFunc(left, func(e kv.Entry) bool { return e.Lease != 0 }) {
			t.Fatalf("after the lease ended, List = %+v, %v", left, err)
		}
	})
}

// BenchmarkApplyPut applies 128 puts to a transaction, whose writes go nowhere.
func BenchmarkApplyPut(b *testing.B) {
	for _, watchers := range []int{0, 10_000} {
		b.Run(fmt.Sprint("other-watchers=", watchers), func(b *testing.B) {
			s := newStore(b)
			for i := range watchers {
				s.watch(b, fmt.Sprintf("key-x%d", i)).started()
			}
			benchmarkApplyPut(b, s)
		})
	}
}

func benchmarkApplyPut(b *testing.B, s *store) {
	commands := make([][]byte, 128)
	for i := range commands {
		commands[i] = putOf(fmt.Sprintf("key-%06d", i), make([]byte, 128), 0)
	}
	b.ReportAllocs()
	var t *rsm.Transaction
	var position uint64
	for i := 0; b.Loop(); i = (i + 1) % len(commands) {
		position++
		if i == 0 {
			s.service.Committed(0)
			t = rsm.Begin(s.log.State())
		}
		_, err := t.Run(rsm.KV, rsm.Stamp{Position: position}, func(tx *rsm.Tx) ([]byte, error) { return s.service.Apply(tx, commands[i]) })
		if err != nil {
			b.Fatal(err)
		}
	}
}
