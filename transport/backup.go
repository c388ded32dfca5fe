package transport

import (
	"bytes"
	"context"
	"errors"
	"io"

	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/internal/wire/rpc"
)

func (s callsServer) Backup(_ *wire.BackupRequest, stream rpc.Calls_BackupServer) error {
	if err := s.host.Backup(stream.Context(), pieceWriter{stream}); err != nil {
		return stream.Send(answer(nil, err))
	}
	return nil
}

// pieceWriter sends each Write as one answer.
type pieceWriter struct{ stream rpc.Calls_BackupServer }

func (w pieceWriter) Write(p []byte) (int, error) {
	// gRPC may keep a message after Send, and the caller reuses p.
	if err := w.stream.Send(answer(bytes.Clone(p), nil)); err != nil {
		return 0, err
	}
	return len(p), nil
}

// Backup asks for a backup, and returns its bytes as they come. The call lasts
// until they have all been read, or ctx ends.
func (c *Conn) Backup(ctx context.Context) (io.Reader, error) {
	stream, err := c.calls.Backup(ctx, &wire.BackupRequest{})
	if err != nil {
		return nil, c.failure(ctx, err)
	}
	return &pieceReader{next: func() ([]byte, error) {
		a, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil, io.EOF
		}
		return c.answer(ctx, a, err)
	}}, nil
}

// pieceReader joins the pieces that next returns.
type pieceReader struct {
	next func() ([]byte, error)
	rest []byte
}

func (r *pieceReader) Read(p []byte) (n int, err error) {
	for len(r.rest) == 0 {
		if r.rest, err = r.next(); err != nil {
			return 0, err
		}
	}
	n = copy(p, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}
