package transport

import (
	"bytes"
	"testing"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/wire"
)

func FuzzChunkIsDecodedAsProtobufWould(f *testing.F) {
	whole := encode(&wire.Parcel{Chunk: []byte("abc")})
	for _, seed := range [][]byte{nil, whole, whole[:1], whole[:3], append(whole[:5:5], whole...), encode(&wire.Parcel{Hello: helloFrom(1), Chunk: whole})} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var want wire.Parcel
		got := chunkParcel{chunk: []byte("earlier")}
		err, wantErr := got.decode(mem.BufferSlice{mem.SliceBuffer(data)}), proto.Unmarshal(data, &want)
		if (err == nil) != (wantErr == nil) || err == nil && !bytes.Equal(got.chunk, want.GetChunk()) {
			t.Errorf("got %q and %v, want %q and %v", got.chunk, err, want.GetChunk(), wantErr)
		}
	})
}
