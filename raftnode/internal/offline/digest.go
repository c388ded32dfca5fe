package offline

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"hash"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/raftnode/internal/outside"
)

// storedOutcome is the key prefix of the results that are stored for idempotency keys.
var storedOutcome = rsm.StoredKey(rsm.Core, []byte(rsm.OutcomePrefix))

// stateDigest computes [Inspection.Digest]. What it covers depends on the form of the machine, which
// is among the last records, so it keeps a sum for a database and one for any other form.
type stateDigest struct {
	form            outside.Form
	usual, database hash.Hash
}

func newStateDigest() *stateDigest { return &stateDigest{usual: sha256.New(), database: sha256.New()} }

func (d *stateDigest) add(key, value []byte) {
	if form, found := outside.FormIn(key, value); found {
		d.form = form
	}
	if part, shared := outside.Shared(outside.InLibrary, key, value); shared {
		hashRecord(d.usual, key, part)
	}
	if part, shared := outside.Shared(outside.InDatabase, key, value); shared {
		hashRecord(d.database, key, part)
	}
}

func (d *stateDigest) sum() []byte {
	if d.form == outside.InDatabase {
		return d.database.Sum(nil)
	}
	return d.usual.Sum(nil)
}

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
