package etcdapi

import (
	"context"
	"sync/atomic"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	// maxStreams bounds the streams of one connection. Some clients open one for each watch, or for each lease that
	// they keep alive.
	maxStreams = maxWatches
	// maxCalls is how many of a connection's other calls run at once. The rest wait, so that a burst from one
	// connection is not refused as an overload.
	maxCalls = 8500
	// maxHTTP2Streams leaves room for calls beside the streams. At this limit a client holds every new call back, and
	// reports no error.
	maxHTTP2Streams = maxStreams + maxCalls
)

var errTooManyStreams = status.Errorf(codes.ResourceExhausted,
	"quorate: a connection is limited to %d streams; close some, or let watches and renewals share a stream", maxStreams)

// callLimits counts what one connection has under way.
type callLimits struct {
	streams atomic.Int64
	calls   chan struct{}
}

func newCallLimits() *callLimits { return &callLimits{calls: make(chan struct{}, maxCalls)} }

// beginStream counts a stream until endStream, or refuses it.
func (l *callLimits) beginStream() error {
	if l.streams.Add(1) > maxStreams {
		l.endStream()
		return errTooManyStreams
	}
	return nil
}

func (l *callLimits) endStream() { l.streams.Add(-1) }

// beginCall waits for a call's turn, which lasts until endCall.
func (l *callLimits) beginCall(ctx context.Context) error {
	select {
	case l.calls <- struct{}{}:
		return nil
	case <-ctx.Done():
		return etcdError(context.Cause(ctx))
	}
}

func (l *callLimits) endCall() { <-l.calls }
