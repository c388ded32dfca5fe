package transport

import (
	"context"
	"errors"
	"io"
	"slices"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/internal/wire/rpc"
)

// gRPC queues a stream's first message whatever its size, and only later ones wait
// for the network. So an answer goes in pieces, and its handler stays to account
// for it until little of it is left.
const (
	answerPiece = 32 << 10
	// answerLoad is how many bytes of longer answers a server holds for one connection.
	answerLoad = 32 << 20
)

func (s callsServer) Query(r *wire.ReadRequest, stream rpc.Calls_QueryServer) error {
	ctx := stream.Context()
	query := rsm.Query{Service: rsm.ServiceOf(r.GetService()), Body: r.GetBody(), Stale: r.GetStale(), AtLeast: r.GetAtLeast()}
	result, err := s.guard.query(ctx, s.host, query)
	if load := int64(len(result)); load > answerPiece {
		room := streamsOn(ctx).answers
		if !room.TryAcquire(load) {
			// To wait with the answer in hand would bound nothing, so it is read again.
			load = rsm.MaxAnswerBytes
			if err := room.Acquire(ctx, load); err != nil {
				return err
			}
			result, err = s.guard.query(ctx, s.host, query)
		}
		defer room.Release(load)
	}
	if err != nil {
		return stream.Send(answer(nil, err))
	}
	for piece := range slices.Chunk(result, answerPiece) {
		if err := stream.Send(answer(piece, nil)); err != nil {
			return err
		}
	}
	return nil
}

// Query sends a query.
func (c *Conn) Query(ctx context.Context, query rsm.Query) (result []byte, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := c.calls.Query(ctx, &wire.ReadRequest{Service: uint32(query.Service), Body: query.Body, Stale: query.Stale, AtLeast: query.AtLeast})
	if err != nil {
		return nil, c.failure(ctx, err)
	}
	for len(result) <= maxMessageBytes {
		a, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return result, nil
		}
		piece, err := c.answer(ctx, a, err)
		if err != nil {
			return nil, err
		}
		result = append(result, piece...)
	}
	return nil, rsm.Errorf(rsm.ErrLimit, "%s: an answer is limited to %d bytes", c.address, maxMessageBytes)
}
