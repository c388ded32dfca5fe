package offline

import (
	"bytes"
	"encoding/binary"
	"hash"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// storedOutcome is the key prefix of the results that are stored for idempotency keys.
var storedOutcome = []byte{byte(rsm.Core), 'k'}

// hashRecord adds one of a state's records to [Inspection.Digest].
func hashRecord(sum hash.Hash, key, value []byte) {
	if bytes.HasPrefix(key, storedOutcome) {
		value = withoutWording(value)
	}
	sum.Write(binary.BigEndian.AppendUint64(nil, uint64(len(key))<<32|uint64(len(value))))
	sum.Write(key)
	sum.Write(value)
}

// withoutWording removes the messages from a stored outcome's error, and leaves its
// codes. Two builds may word the same rejection differently.
func withoutWording(stored []byte) []byte {
	outcome := new(wire.Outcome)
	if proto.Unmarshal(stored, outcome) != nil || outcome.GetRejection() == nil {
		return stored
	}
	outcome.Rejection.Message = nil
	if byMachine := outcome.GetRejection().GetRejection(); byMachine != nil {
		byMachine.Message = nil
	}
	bare, _ := proto.MarshalOptions{Deterministic: true}.Marshal(outcome) // It was just decoded.
	return bare
}
