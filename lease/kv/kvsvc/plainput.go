package kvsvc

import (
	"bytes"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/quorate/quorate/internal/wire"
)

// The tags of the first fields of a [wire.KVCommand].
const (
	kindTag  = 1<<3 | byte(protowire.VarintType)
	keyTag   = 2<<3 | byte(protowire.BytesType)
	valueTag = 3<<3 | byte(protowire.BytesType)
)

// plainPut decodes the commonest command, a put with no option, without allocating. The key and the value point
// into body. It reports false for any other command, and for any encoding but the usual one.
func plainPut(body []byte) (key, value []byte, ok bool) {
	rest, ok := bytes.CutPrefix(body, []byte{kindTag, byte(wire.KVCommand_KIND_PUT), keyTag})
	key, n := protowire.ConsumeBytes(rest)
	if !ok || n < 0 {
		return nil, nil, false
	}
	if rest = rest[n:]; len(rest) == 0 {
		return slices.Clip(key), nil, true
	}
	value, n = protowire.ConsumeBytes(rest[1:])
	return slices.Clip(key), slices.Clip(value), rest[0] == valueTag && n == len(rest)-1
}
