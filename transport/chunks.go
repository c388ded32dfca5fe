package transport

import (
	"slices"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/wire"
)

// chunkBytes leaves room for a chunk's encoding in a pooled buffer of parcelBytes.
const chunkBytes = parcelBytes - 16

// chunkWriter is an io.Writer that sends its bytes as a series of messages, each of at most
// chunkBytes. The function must not keep the chunk. A gRPC Send does not: it encodes the message
// before it returns.
type chunkWriter func(chunk []byte) error

func (send chunkWriter) Write(p []byte) (sent int, _ error) {
	for chunk := range slices.Chunk(p, chunkBytes) {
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

// chunkParcel receives the parcels that hold a snapshot's chunks. The codec copies each into the same
// buffer, where a [wire.Parcel] would take two copies and an allocation.
type chunkParcel struct {
	buffer []byte
	// chunk is valid until the next parcel is received.
	chunk []byte
}

var chunkField = (&wire.Parcel{}).ProtoReflect().Descriptor().Fields().ByName("chunk").Number()

func (p *chunkParcel) decode(data mem.BufferSlice) error {
	p.buffer = slices.Grow(p.buffer[:0], data.Len())[:data.Len()]
	data.CopyTo(p.buffer)
	if field, kind, n := protowire.ConsumeTag(p.buffer); field == chunkField && kind == protowire.BytesType {
		if chunk, size := protowire.ConsumeBytes(p.buffer[n:]); n+size == len(p.buffer) {
			p.chunk = chunk
			return nil
		}
	}
	var parcel wire.Parcel // It has other fields, or is malformed.
	err := proto.Unmarshal(p.buffer, &parcel)
	p.chunk = parcel.GetChunk()
	return err
}
