package client

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
)

// InheritedKeys waits as [Client.Session] does, and returns the keys that this observer's earlier
// processes put on the resumed lease and that have not been written since. The entries have no
// values. Delete the unwanted ones, with [kv.IfRevision]: otherwise they last as long as the
// lease.
//
// Keys that other clients or nodes put on the lease are left out, unless they were put before all
// the servers and the observer itself supported protocol 2.
func (c *Client) InheritedKeys(ctx context.Context) ([]kv.Entry, error) {
	if _, err := c.Session(ctx); err != nil {
		return nil, err
	}
	admission := c.observer.admission.Load()
	if !admission.GetResumed() {
		return nil, nil
	}
	entries, err := c.observer.keysBefore(ctx, admission, "")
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

// freeLocks deletes the lock and election keys that this observer's earlier processes left on the
// resumed lease, as holders or as waiters. It must run only once those processes' sessions cannot
// be live.
func (o *observer) freeLocks(ctx context.Context, admission *wire.ObserverAdmission) error {
	for _, prefix := range kvproto.QueueRoots {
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

// keysBefore returns the keys under prefix that are attached to the observer's lease, and were last
// written before it joined. admission is the cluster's answer to that join.
func (o *observer) keysBefore(ctx context.Context, admission *wire.ObserverAdmission, prefix string) (found []*wire.KVEntry, _ error) {
	q := &wire.KVQuery{Kind: wire.KVQuery_KIND_LEASED, Lease: admission.GetLease()}
	for more := true; more; {
		page, err := kvproto.NewClient(o.conn).Query(ctx, q, false)
		if q.GetKind() == wire.KVQuery_KIND_LEASED && (errors.Is(err, rsm.ErrInvalid) || errors.Is(err, rsm.ErrDenied)) {
			// A server of protocol 1 cannot list a lease's keys, so start again, and list all the
			// keys under prefix instead.
			q, found = &wire.KVQuery{Kind: wire.KVQuery_KIND_LIST, Key: []byte(prefix)}, nil
			continue
		} else if err != nil {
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
