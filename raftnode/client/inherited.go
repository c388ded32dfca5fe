package client

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
)

// InheritedKeys waits as [Client.Session] does, and returns the keys that earlier
// processes of this observer put on the lease that it has resumed, and that have not been
// written since. The entries have no values. Delete those that this process does not
// want, with [kv.IfRevision]: otherwise they last for as long as the lease.
//
// Keys that other clients or nodes put on the lease are left out, except for those from
// before every server, and the observer itself, had protocol 2.
func (c *Client) InheritedKeys(ctx context.Context) ([]kv.Entry, error) {
	if _, err := c.Session(ctx); err != nil {
		return nil, err
	}
	o := c.observer
	o.mu.Lock()
	admission := o.admission
	o.mu.Unlock()
	if !admission.GetResumed() {
		return nil, nil
	}
	entries, err := o.keysBefore(ctx, admission, "")
	if err != nil {
		return nil, fmt.Errorf("list the keys on lease %d: %w", admission.GetLease(), err)
	}
	var inherited []kv.Entry
	for _, e := range entries {
		revision, markedSince := e.GetRecord().GetRevision(), admission.GetMarkedSince()
		if e.GetByObserver() || markedSince == 0 || revision < markedSince {
			inherited = append(inherited, kv.Entry{Key: string(e.GetKey()), Revision: revision, Lease: lease.ID(admission.GetLease())})
		}
	}
	return inherited, nil
}

// freeLocks deletes the keys with which earlier processes held or awaited locks on the
// lease that this one has resumed. It runs once their sessions cannot be live.
func (o *observer) freeLocks(ctx context.Context, admission *wire.ObserverAdmission) {
	free := func() error {
		for _, prefix := range []string{"quorate/lock/", "quorate/election/"} {
			entries, err := o.keysBefore(ctx, admission, prefix)
			if err != nil {
				return err
			}
			for _, e := range entries {
				if _, err := o.keys.Delete(ctx, string(e.GetKey())); err != nil && !errors.Is(err, kv.ErrNotFound) {
					return err
				}
			}
		}
		return nil
	}
	for pace := (backoff{}); free() != nil && pace.pause(ctx); {
	}
}

// keysBefore returns the keys under prefix that are on an admission's lease, and were
// last written before that admission.
func (o *observer) keysBefore(ctx context.Context, admission *wire.ObserverAdmission, prefix string) ([]*wire.KVEntry, error) {
	list := func(q *wire.KVQuery) (found []*wire.KVEntry, err error) {
		for more := true; more; {
			page, err := o.page(ctx, q)
			if err != nil {
				return nil, err
			}
			for _, e := range page.GetEntries() {
				r := e.GetRecord()
				if r.GetLease() == admission.GetLease() && r.GetRevision() < admission.GetPosition() && strings.HasPrefix(string(e.GetKey()), prefix) {
					found = append(found, e)
				}
				q.After = e.GetKey()
			}
			more = page.GetMore()
		}
		return found, nil
	}
	found, err := list(&wire.KVQuery{Kind: wire.KVQuery_KIND_LEASED, Lease: admission.GetLease()})
	if errors.Is(err, rsm.ErrInvalid) || errors.Is(err, rsm.ErrDenied) {
		// That is how a server of protocol 1 refuses a kind of query that it does not know.
		return list(&wire.KVQuery{Kind: wire.KVQuery_KIND_LIST, Key: []byte(prefix)})
	}
	return found, err
}

func (o *observer) page(ctx context.Context, q *wire.KVQuery) (*wire.KVPage, error) {
	body, err := proto.Marshal(q)
	if err != nil {
		return nil, err
	}
	answer, err := o.conn.Query(ctx, rsm.Query{Service: rsm.KV, Body: body})
	if err != nil {
		return nil, err
	}
	page := &wire.KVPage{}
	if proto.Unmarshal(answer, page) != nil || page.GetMore() && len(page.GetEntries()) == 0 {
		return nil, errors.New("the cluster's answer does not fit the request")
	}
	return page, nil
}
