package offline

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"hash"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// The stored keys of the replica's cursor, and of the outcomes of keyed commands.
var (
	storedCursor  = []byte{byte(rsm.Core), 'c'}
	storedOutcome = []byte{byte(rsm.Core), 'k'}
)

// stateDigest computes [Inspection.Digest] from a state's records, in order.
type stateDigest struct {
	sum hash.Hash
	// partial says that the state holds part of the entry after its last.
	partial bool
}

func newStateDigest() *stateDigest { return &stateDigest{sum: sha256.New()} }

func (d *stateDigest) add(key, value []byte) {
	if bytes.Equal(key, storedCursor) {
		cursor := new(wire.Cursor)
		d.partial = proto.Unmarshal(value, cursor) == nil && cursor.GetAhead() > 0
	}
	if bytes.HasPrefix(key, storedOutcome) {
		value = withoutWording(value)
	}
	var lengths [8]byte
	binary.BigEndian.PutUint32(lengths[:4], uint32(len(key)))
	binary.BigEndian.PutUint32(lengths[4:], uint32(len(value)))
	d.sum.Write(lengths[:])
	d.sum.Write(key)
	d.sum.Write(value)
}

func (d *stateDigest) String() string {
	if d.partial {
		return ""
	}
	return hex.EncodeToString(d.sum.Sum(nil))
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
	bare, err := proto.MarshalOptions{Deterministic: true}.Marshal(outcome)
	if err != nil {
		return stored
	}
	return bare
}
