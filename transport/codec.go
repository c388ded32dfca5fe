package transport

import (
	"fmt"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"
)

// codec is gRPC's own encoding, on other buffers. gRPC's pool has no size between
// 32 KiB and 1 MiB, and clears the whole of a buffer that it hands out, so every full
// entry would cost a megabyte of writes at each end. This one is given to each
// connection, since registering it would change the host's own gRPC.
type codec struct{}

var buffers = mem.NewTieredBufferPool(4<<10, 16<<10, 32<<10, 64<<10, 128<<10, 256<<10, 512<<10, 1<<20)

func (codec) Name() string { return "proto" }

func (codec) Marshal(v any) (mem.BufferSlice, error) {
	m, ok := v.(proto.Message)
	if !ok {
		return nil, fmt.Errorf("a %T is no protobuf message", v)
	}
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
	m, ok := v.(proto.Message)
	if !ok {
		return fmt.Errorf("a %T is no protobuf message", v)
	}
	whole := data.MaterializeToBuffer(buffers)
	defer whole.Free()
	return proto.Unmarshal(whole.ReadOnlyData(), m)
}
