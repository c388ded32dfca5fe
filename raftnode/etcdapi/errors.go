package etcdapi

import (
	"context"
	"errors"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/leaseproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/lease"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/transport/auth"
)

// errOutcomeUnknown is the error of a write that may yet take effect. It has etcd's text, by which clientv3
// knows it, and not etcd's code: many clients repeat a call that failed as Unavailable. Node.js's etcd3 also
// repeats one that is Unknown, Internal, Aborted, Canceled, DeadlineExceeded or ResourceExhausted. Of the other
// codes, only DataLoss does not say that the request was refused.
var errOutcomeUnknown = status.Error(codes.DataLoss, rpctypes.ErrorDesc(rpctypes.ErrGRPCTimeout))

// translations pairs our errors with etcd's. The first that matches is used.
var translations = []struct{ ours, etcds error }{
	{rsm.ErrOutcomeUnknown, errOutcomeUnknown},
	{auth.ErrDenied, rpctypes.ErrGRPCPermissionDenied},
	{kv.ErrHistoryGone, rpctypes.ErrGRPCCompacted},
	{kv.ErrFutureRevision, rpctypes.ErrGRPCFutureRev},
	{kv.ErrNotFound, rpctypes.ErrGRPCKeyNotFound},
	{kvproto.ErrChangedTwice, rpctypes.ErrGRPCDuplicateKey},
	{kvproto.ErrTooManyOps, rpctypes.ErrGRPCTooManyOps},
	{lease.ErrNotFound, rpctypes.ErrGRPCLeaseNotFound},
	{leaseproto.ErrAliasTaken, rpctypes.ErrGRPCLeaseExist},
	{rsm.ErrDiverged, rpctypes.ErrGRPCCorrupt},
	{rsm.ErrOverloaded, rpctypes.ErrGRPCRequestTooManyRequests},
	{rsm.ErrClosed, rpctypes.ErrGRPCStopped},
	{rsm.ErrRemoved, rpctypes.ErrGRPCStopped},
	{rsm.ErrNotMember, rpctypes.ErrGRPCStopped},
	{context.DeadlineExceeded, rpctypes.ErrGRPCTimeout},
	{context.Canceled, rpctypes.ErrGRPCCanceled},
	{rsm.ErrInterrupted, rpctypes.ErrGRPCNoLeader},
}

// etcdError returns the gRPC error for err, which may be nil or one of etcd's already. An error that etcd
// does not have keeps its own text.
func etcdError(err error) error {
	if err == nil {
		return nil
	}
	for _, t := range translations {
		if errors.Is(err, t.ours) {
			return t.etcds
		}
	}
	if _, ok := status.FromError(err); ok {
		return err
	}
	code := codes.Unknown
	switch {
	case errors.Is(err, rsm.ErrInvalid), errors.Is(err, rsm.ErrLimit):
		code = codes.InvalidArgument
	case errors.Is(err, rsm.ErrIncompatible):
		code = codes.FailedPrecondition
	}
	return status.Error(code, "quorate: "+err.Error())
}
