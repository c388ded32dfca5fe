package client

import (
	"context"
	"errors"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
)

var errDisplaced = rsm.Errorf(lease.ErrNotFound, "the observer's lease has ended, or another process has its name")

// nameHolder is the connection of an observer's own session. It has each renewal
// made on condition that the process still holds its name.
//
// The lease outlives the process, so a plain renewal would succeed for one that has
// been displaced. Its session would stay live, with its locks, after its successor
// had freed them.
type nameHolder struct {
	*remote
	process *wire.ObserverProcess
}

// Propose implements [rsm.Conn].
func (h nameHolder) Propose(ctx context.Context, command rsm.Command) ([]byte, error) {
	var c wire.LeaseCommand
	if err := proto.Unmarshal(command.Body, &c); err != nil || c.GetKind() != wire.LeaseCommand_KIND_RENEW {
		return h.remote.Propose(ctx, command)
	}
	sent := time.Now()
	answer, err := proposeAsObserver(ctx, h.remote, &wire.ObserverCommand{Kind: &wire.ObserverCommand_Renew{Renew: h.process}})
	if err != nil {
		return nil, err
	}
	var result wire.ObserverRenewal
	if proto.Unmarshal(answer, &result) != nil {
		return nil, rsm.OutcomeUnknown(errors.New("the cluster's answer does not decode"))
	}
	if !slices.Equal(c.GetIds(), []uint64{result.GetLease()}) {
		return nil, rsm.NotApplied(errDisplaced)
	}
	h.tracker.renewed(renewal{sent, time.Duration(result.GetTtlMillis()) * time.Millisecond})
	return proto.Marshal(&wire.LeaseResult{
		Statuses: []wire.LeaseStatus{wire.LeaseStatus_LEASE_STATUS_OK}, TtlMillis: []uint64{result.GetTtlMillis()},
	})
}

// holderKeys is the connection of an observer's keys. It has each put on the observer's
// own lease made on condition that the process still holds its name. Otherwise a put
// that was delayed, such as that of a lock, could land on the lease of a successor,
// which would keep the key alive and know nothing of it.
type holderKeys struct {
	*remote
	observer *observer
}

// Propose implements [rsm.Conn].
func (h holderKeys) Propose(ctx context.Context, command rsm.Command) ([]byte, error) {
	o := h.observer
	o.mu.Lock()
	own := o.admission.GetLease()
	o.mu.Unlock()
	var c wire.KVCommand
	if own != 0 && proto.Unmarshal(command.Body, &c) == nil && c.GetLease() == own {
		command.Guard = &wire.Guard{Observer: &wire.ObserverHolder{NameKey: o.process.GetNameKey(), Nonce: o.process.GetNonce(), Lease: own}}
	}
	return h.remote.Propose(ctx, command)
}

func proposeAsObserver(ctx context.Context, conn *remote, c *wire.ObserverCommand) ([]byte, error) {
	body, err := proto.Marshal(&wire.MembershipCommand{Kind: &wire.MembershipCommand_Observer{Observer: c}})
	if err != nil {
		return nil, rsm.NotApplied(err)
	}
	return conn.Propose(ctx, rsm.Command{Service: rsm.Membership, Body: body, Repeatable: c.GetRenew() != nil})
}
