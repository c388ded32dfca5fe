package outside

import (
	"bytes"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// Export returns an image of the database, for a snapshot or a backup of the state as it is now. Its
// records take the place of those under [rsm.Outside]. It is called between transactions, and only for
// [InDatabase]: in the other forms, the state is complete by itself.
//
// Err fails only that snapshot. Fatal is a failure to sync, which stops the node.
func (k *Keeper) Export() (image *Image, err, fatal error) {
	if fatal := k.trimToDatabase(); fatal != nil {
		return nil, nil, fatal
	}
	if image, err = k.takeImage(); err != nil {
		return nil, err, nil
	}
	image.exported = true
	return image, nil, nil
}

// Import returns an image of a machine that no node is running, as Export does.
func Import(form Form, m Machine) (image *Image, err error) {
	k := New(Config{Form: form, Machine: m})
	if form == InDatabase {
		if k.at, err = k.sync(); err != nil {
			return nil, err
		}
		k.header.durable = k.at
	}
	if image, err = k.takeImage(); err != nil {
		return nil, err
	}
	image.exported = true
	return image, nil
}

// FormIn returns the form that a stored record names, if it is the header.
func FormIn(storedKey, value []byte) (form Form, found bool) {
	if !bytes.Equal(storedKey, key(headerKey)) {
		return 0, false
	}
	h, err := decodeHeader(value)
	return h.form, err == nil
}

// Shared returns the part of a stored record that is equal on all replicas of a machine of the given
// form, if there is any. Beside a database, that leaves out the results of idempotency keys.
func Shared(form Form, storedKey, value []byte) (part []byte, shared bool) {
	service, key := rsm.ServiceID(storedKey[0]), string(storedKey[1:min(2, len(storedKey))])
	if form != InDatabase || service != rsm.Core {
		return value, service != rsm.Outside
	}
	switch key {
	case rsm.CursorKey:
		cursor := &wire.Cursor{}
		if proto.Unmarshal(value, cursor) == nil {
			cursor.DroppedResult, cursor.LastResult, cursor.ResultBytes = 0, 0, 0
			value = rsm.Encode(cursor)
		}
	case rsm.OutcomePrefix:
		outcome := &wire.Outcome{}
		if proto.Unmarshal(value, outcome) == nil {
			value = rsm.Encode(&wire.Outcome{Digest: outcome.GetDigest(), Owner: outcome.GetOwner()})
		}
	}
	return value, key != rsm.ResultPrefix
}
