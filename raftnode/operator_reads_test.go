package raftnode_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/client"
	"github.com/quorate/quorate/transport/auth"
)

func TestALeasesKeysAreListedOnlyForACallerThatMayListThemAll(t *testing.T) {
	hook := func(r auth.Request) error {
		switch name := r.Caller.Name; {
		case name == "blind" && r.Action == auth.ReadPrefix, name == "leaseless" && r.Action == auth.ReadLeases, name == "auditor" && r.Action == auth.WriteKey:
			return errors.New("no")
		case name == "ann", name == "bob":
			return ownKeys(r)
		}
		return nil
	}
	runTenants(t, hook, func(t *testing.T, c tenants) {
		ann := c.tenant("ann")
		id := c.grant(ann, "ann/secret", "ann/a")
		_, err := ann.Propose(c.ctx, []byte("take "+id.String()))
		check(t, err)
		for _, allowed := range []*client.Client{ann, c.tenant("auditor")} {
			if keys, err := allowed.Leases().Keys(c.ctx, id); !slices.Equal(keys, []string{"ann/a", "ann/secret"}) {
				t.Errorf("got %q, %v", keys, err)
			}
		}
		for _, name := range []string{"bob", "blind", "leaseless"} {
			if keys, err := c.tenant(name).Leases().Keys(c.ctx, id); keys != nil || !errors.Is(err, auth.ErrDenied) || strings.Contains(err.Error(), "ann/") {
				t.Errorf("%s got %q, %v", name, keys, err)
			}
		}
	})
}

func TestALeasesKeysAreListedOverSeveralPages(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Found("a")
		node := c.Node("a")
		l, err := node.Leases().Grant(c.ctx, lease.MaxTTL)
		check(t, err)
		var (
			want    []string
			writers sync.WaitGroup
		)
		for i := range 800 {
			key := fmt.Sprintf("%0*d", kv.MaxKeyBytes, i)
			want = append(want, key)
			writers.Go(func() {
				if _, err := node.KV().Put(c.ctx, key, nil, kv.WithLease(l.ID)); err != nil {
					t.Error(err)
				}
			})
		}
		writers.Wait()
		if keys, err := c.Client("app").Leases().Keys(c.ctx, l.ID); !slices.Equal(keys, want) {
			t.Errorf("got %d keys of %d, and %v", len(keys), len(want), err)
		}
		check(t, node.Leases().Revoke(c.ctx, l.ID))
		if _, err := node.Leases().Keys(c.ctx, l.ID); !errors.Is(err, lease.ErrNotFound) {
			t.Errorf("the keys of a lease that has ended: %v", err)
		}
	})
}

// stockpile is a machine whose one command stores many small keys, and a few large ones.
type stockpile struct{}

const smallKeys, largeKeys = 5000, 5

func (stockpile) Apply(tx raftnode.Tx, _ []byte) ([]byte, error) {
	for i := range smallKeys {
		tx.Set(fmt.Sprintf("small/%04d", i), nil)
	}
	for i := range largeKeys { // Each is the least key above the one before.
		tx.Set("\xff"+strings.Repeat("\x00", i), make([]byte, 1<<20))
	}
	return nil, nil
}

func TestAMachinesKeysAreListedOnceEachOverSeveralPages(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		c.Start("a", func(config *raftnode.Config) { config.Machine, config.Seeds = stockpile{}, nil })
		app := c.Client("app")
		_, err := app.Propose(c.ctx, nil)
		check(t, err)
		for prefix, want := range map[string]int{"": smallKeys + largeKeys, "small/": smallKeys, "small/001": 10, "\xff": largeKeys, "t": 0} {
			n, last := 0, ""
			for k, err := range app.MachineKeys(c.ctx, prefix) {
				if check(t, err); k.Key <= last || !strings.HasPrefix(k.Key, prefix) {
					t.Fatalf("under %q, %q follows %q", prefix, k.Key, last)
				}
				n, last = n+1, k.Key
			}
			if n != want {
				t.Errorf("%d keys are under %q, want %d", n, prefix, want)
			}
		}
	})
}

func TestAMachinesKeysAreReadOnlyByACallerThatMayTakeABackup(t *testing.T) {
	hook := func(r auth.Request) error {
		if r.Caller.Name == "junior" && r.Action == auth.Backup {
			return errors.New("no")
		}
		return nil
	}
	runTenants(t, hook, func(t *testing.T, c tenants) {
		for _, test := range []struct {
			name, role string
			want       error
		}{{"app", "client", auth.ErrDenied}, {"junior", "operator", auth.ErrDenied}, {"senior", "operator", nil}} {
			var got error
			for _, err := range c.Client(test.name, clientTLS(credsOf(t, c.ca.Issue(test.name, test.role), c.ca))).MachineKeys(c.ctx, "") {
				got = err
			}
			if !errors.Is(got, test.want) {
				t.Errorf("%s got %v, want %v", test.name, got, test.want)
			}
		}
	})
}
