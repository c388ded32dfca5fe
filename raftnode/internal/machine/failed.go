package machine

import (
	"errors"

	"github.com/quorate/quorate/internal/rsm"
)

// Failed converts a machine's error into the reason for its node to stop. It returns nil
// for nil. Every call on the stopped node fails with that reason, so sentinels and any
// Rejection in err are reduced to text. Otherwise a proposer would take them for its own
// command's outcome.
func Failed(err error) error {
	if err == nil {
		return nil
	}
	if encoded := rsm.EncodeError(err); len(encoded.GetCodes()) > 0 || encoded.GetRejection() != nil {
		err = errors.New(err.Error())
	}
	return rsm.Mark(err, rsm.ErrMachineFailed)
}
