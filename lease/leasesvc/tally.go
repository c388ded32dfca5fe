package leasesvc

import (
	"encoding/binary"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease"
)

// The state counts how many of a lease's attachments each authorized caller made. Without
// that, each put on a lease would have to read all the keys before it, to find any that are
// another caller's. An attachment with no caller costs nothing here.

func tallyKey(id lease.ID, caller []byte) []byte { return append(idKey(tallySpace, id), caller...) }

func readTally(view *rsm.View, id lease.ID, caller []byte) int {
	value, found := view.Get(tallyKey(id, caller))
	n, size := binary.Uvarint(value)
	if found && size <= 0 {
		view.Fail(fmt.Errorf("the stored count of a caller's attachments to lease %v is damaged: %.64x", id, value))
	}
	return int(n)
}

// tally adds delta to the count of the caller in an encoded [wire.LeaseAttachment].
func tally(tx *rsm.Tx, id lease.ID, attachment []byte, delta int) {
	if len(attachment) == 0 {
		return
	}
	var by wire.LeaseAttachment
	if err := proto.Unmarshal(attachment, &by); err != nil {
		tx.Fail(fmt.Errorf("an attachment of lease %v is damaged: %w", id, err))
	}
	if len(by.GetCaller()) == 0 {
		return
	}
	if n := readTally(&tx.View, id, by.GetCaller()) + delta; n > 0 {
		tx.Set(tallyKey(id, by.GetCaller()), binary.AppendUvarint(nil, uint64(n)))
	} else {
		tx.Delete(tallyKey(id, by.GetCaller()))
	}
}

func (*Service) AllAttachedBy(view *rsm.View, id lease.ID, caller []byte) bool {
	view = view.Of(rsm.Leases)
	r := new(codec).readRecord(view, id)
	return r.attachments == readTally(view, id, caller)
}
