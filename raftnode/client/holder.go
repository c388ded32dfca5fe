package client

import (
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/leaseproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/transport"
)

var errDisplaced = rsm.Errorf(lease.ErrNotFound, "the observer's lease has ended, or another process has its name")

// holderLeases is the connection that an observer's own session uses. It makes each renewal
// conditional on this process still holding the observer's name.
//
// The lease outlives the process, so a plain renewal would succeed even after another process had
// taken over the name. The old session would then stay live and keep using locks that its
// successor had freed.
type holderLeases struct {
	*remote
	process *wire.ObserverProcess
}

// Propose implements [rsm.Conn].
func (h holderLeases) Propose(ctx context.Context, command rsm.Command) ([]byte, error) {
	var c wire.LeaseCommand
	if err := proto.Unmarshal(command.Body, &c); err != nil || c.GetKind() != wire.LeaseCommand_KIND_RENEW {
		return h.remote.Propose(ctx, command)
	}
	sent := time.Now()
	var result wire.ObserverRenewal
	if err := h.proposeAsObserver(ctx, &wire.ObserverCommand{Kind: &wire.ObserverCommand_Renew{Renew: h.process}}, &result); err != nil {
		return nil, err
	}
	if !slices.Equal(c.GetIds(), []uint64{result.GetLease()}) {
		return nil, rsm.NotApplied(errDisplaced)
	}
	h.tracker.renewal.Store(&renewal{sent, time.Duration(result.GetTtlMillis()) * time.Millisecond})
	return proto.Marshal(&wire.LeaseResult{
		Statuses: []wire.LeaseStatus{wire.LeaseStatus_LEASE_STATUS_OK}, TtlMillis: []uint64{result.GetTtlMillis()},
	})
}

// renewOn renews the observer's lease through the given connection, and does not retry.
func (o *observer) renewOn(ctx context.Context, conn *transport.Conn) error {
	renew := &wire.ObserverCommand{Kind: &wire.ObserverCommand_Renew{Renew: o.process}}
	body, err := proto.Marshal(&wire.MembershipCommand{Kind: &wire.MembershipCommand_Observer{Observer: renew}})
	if err == nil {
		_, err = conn.Propose(ctx, rsm.Command{Service: rsm.Membership, Body: body, Repeatable: true, Client: o.tracker.config.Caller})
	}
	return err
}

// holderKeys is the connection that an observer's key manager uses. It makes each put on the
// observer's own lease conditional on this process still holding the name. Otherwise a delayed
// put, such as a lock's, could be applied after a successor had resumed the lease. The successor
// would keep that key alive without knowing of it.
type holderKeys struct {
	*remote
	observer *observer
}

// Propose implements [rsm.Conn].
func (h holderKeys) Propose(ctx context.Context, command rsm.Command) ([]byte, error) {
	o, own := h.observer, h.observer.admission.Load().GetLease()
	var c wire.KVCommand
	if own != 0 && proto.Unmarshal(command.Body, &c) == nil && c.GetLease() == own {
		command.Guard = &wire.Guard{Observer: &wire.ObserverHolder{NameKey: o.process.GetNameKey(), Nonce: o.process.GetNonce(), Lease: own}}
	}
	return h.remote.Propose(ctx, command)
}

// proposeAsObserver proposes a command, and decodes its answer into result unless that is nil.
func (c *remote) proposeAsObserver(ctx context.Context, command *wire.ObserverCommand, result proto.Message) error {
	body, err := proto.Marshal(&wire.MembershipCommand{Kind: &wire.MembershipCommand_Observer{Observer: command}})
	if err != nil {
		return rsm.NotApplied(err)
	}
	answer, err := c.Propose(ctx, rsm.Command{Service: rsm.Membership, Body: body, Repeatable: command.GetRenew() != nil})
	if err == nil && result != nil && proto.Unmarshal(answer, result) != nil {
		return rsm.OutcomeUnknown(leaseproto.ErrBadAnswer)
	}
	return err
}

// FreesEarlierLocks is a marker method. It tells [lease.Manager.ResumeSession] to accept a lease on
// which an earlier process left locks, which it otherwise refuses. An observer can safely delete
// those locks later, since the earlier process can no longer renew the lease.
func (holderLeases) FreesEarlierLocks() {}
