package kvsvc

import (
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/kvproto"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// BeginEpoch moves the revision past those of the old epoch, so that a watch
// which resumes from one fails with [ErrHistoryGone]: its reader may have seen
// changes that are lost.
func (s *Service) BeginEpoch(tx *rsm.Tx) error {
	_, err := s.writeRevision(tx)
	return err
}

func Imported(key, value []byte) (storedKey, storedValue []byte, err error) {
	if err := kvproto.ValidateCommand(&wire.KVCommand{Kind: wire.KVCommand_KIND_PUT, Key: key, Value: value}); err != nil {
		return nil, nil, err
	}
	storedValue, err = proto.Marshal(&wire.KVRecord{Revision: 1, Value: value})
	return recordKey(key), storedValue, err
}

func Holds(storedKey []byte) bool {
	return len(storedKey) > 0 && storedKey[0] == recordSpace
}
