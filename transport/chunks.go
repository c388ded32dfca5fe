package transport

import "slices"

// chunkWriter is an io.Writer that sends its bytes as a series of messages, each of at most
// parcelBytes. The function must not keep the chunk. A gRPC Send does not: it encodes the message
// before it returns.
type chunkWriter func(chunk []byte) error

func (send chunkWriter) Write(p []byte) (sent int, _ error) {
	for chunk := range slices.Chunk(p, parcelBytes) {
		if err := send(chunk); err != nil {
			return sent, err
		}
		sent += len(chunk)
	}
	return sent, nil
}

// chunkReader is an io.Reader of the chunks that next returns.
type chunkReader struct {
	next func() ([]byte, error)
	rest []byte
}

func (r *chunkReader) Read(p []byte) (n int, err error) {
	for len(r.rest) == 0 {
		if r.rest, err = r.next(); err != nil {
			return 0, err
		}
	}
	n = copy(p, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}
