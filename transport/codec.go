package transport

import (
	"fmt"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/wire"
)

// codec is gRPC's protobuf encoding with a finer buffer pool. gRPC's own pool has no size between
// 32 KiB and 1 MiB, and zeroes every buffer that it hands out, so each large entry would cost a
// megabyte of writes at both ends. The codec is set on each connection, because registering it
// would also affect the program's own use of gRPC.
type codec struct{}

var buffers = mem.NewTieredBufferPool(4<<10, 16<<10, 32<<10, 64<<10, 128<<10, 256<<10, 512<<10, 1<<20)

func (codec) Name() string { return "proto" }

func (codec) Marshal(v any) (mem.BufferSlice, error) {
	if message, ok := v.(encoded); ok {
		return mem.BufferSlice(message), nil
	}
	m, _ := v.(proto.Message) // The generated stubs pass nothing else.
	size, sized := proto.Size(m), proto.MarshalOptions{UseCachedSize: true}
	if mem.IsBelowBufferPoolingThreshold(size) {
		encoded, err := sized.Marshal(m)
		return mem.BufferSlice{mem.SliceBuffer(encoded)}, err
	}
	buffer := buffers.Get(size)
	_, err := sized.MarshalAppend((*buffer)[:0], m)
	return mem.BufferSlice{mem.NewBuffer(buffer, buffers)}, err
}

func (codec) Unmarshal(data mem.BufferSlice, v any) error {
	if _, ok := v.(*wire.Proposals); ok && data.Len() > maxProposalsBytes {
		return fmt.Errorf("a message of commands has %d bytes, and the limit is %d", data.Len(), maxProposalsBytes)
	}
	if parcel, ok := v.(*chunkParcel); ok {
		return parcel.decode(data)
	}
	m, _ := v.(proto.Message)
	whole := data.MaterializeToBuffer(buffers)
	defer whole.Free()
	return proto.Unmarshal(whole.ReadOnlyData(), m)
}
