package kvsvc

import (
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

func FuzzPlainPutAgreesWithProtobuf(f *testing.F) {
	const put = wire.KVCommand_KIND_PUT
	for c, plain := range map[*wire.KVCommand]bool{
		{Kind: put, Key: []byte("k"), Value: make([]byte, 200)}:     true,
		{Kind: put, Key: []byte("k")}:                               true,
		{Kind: put, Key: []byte("k"), Lease: 1}:                     false,
		{Kind: put, Key: []byte("k"), Value: []byte("v"), Lease: 1}: false,
		{Kind: wire.KVCommand_KIND_DELETE, Key: []byte("k")}:        false,
	} {
		body := rsm.Encode(c)
		if _, _, ok := plainPut(body); ok != plain {
			f.Errorf("%v is taken for a plain put: %t", c, ok)
		}
		for cut := range 10 {
			f.Add(body[:max(len(body)-cut, 0)])
		}
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		var want wire.KVCommand
		if key, value, ok := plainPut(body); ok && (proto.Unmarshal(body, &want) != nil || !proto.Equal(&want, &wire.KVCommand{Kind: put, Key: key, Value: value})) {
			t.Errorf("%x gave %q and %q, and is %v", body, key, value, &want)
		}
	})
}
