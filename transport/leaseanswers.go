package transport

import (
	"context"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/transport/auth"
)

// checkLeaseKeys returns an error if an answer of the lease service names a key that the Authorize
// hook does not let the caller list. It asks for ReadPrefix, because a hook may let a caller get a key
// whose name it knows, and not find out the names.
func (a authorizer) checkLeaseKeys(ctx context.Context, query rsm.Query, answer []byte) error {
	if a.Authorize == nil || query.Service != rsm.Leases {
		return nil
	}
	var result wire.LeaseResult
	if proto.Unmarshal(answer, &result) != nil {
		return errUndecodable
	}
	query.Turn.Shrink(len(answer)) // The hook may be slow, or read keys itself.
	for _, key := range result.GetKeys() {
		if err := a.require(ctx, auth.ReadPrefix, string(key), "that has a key which is on the lease"); err != nil {
			return err
		}
	}
	return nil
}
