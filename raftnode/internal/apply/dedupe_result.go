package apply

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/raftnode/internal/core"
)

// From boundedProtocol, the stored outcomes are bounded in bytes. A result of over maxSmallResult
// bytes is stored apart from its outcome, under a sequence number. The oldest of those are dropped
// once they exceed maxResultBytes in all, and their outcomes stay. Replicas must agree on these
// numbers.
//
// Replicas may word a rejection differently, so its length must not decide what is dropped. Each of
// its texts is cut to maxRejectionText instead.
const (
	boundedProtocol  = 2
	maxSmallResult   = 256
	maxResultBytes   = 64 << 20
	maxRejectionText = 512

	resultPrefix = rsm.ResultPrefix
)

func resultKey(n uint64) []byte { return binary.BigEndian.AppendUint64([]byte(resultPrefix), n) }

// errResultDropped also matches [rsm.ErrOutcomeUnknown]. Callers are promised that or
// [rsm.ErrNotApplied] of every failed write, and the latter would be false.
var errResultDropped = rsm.Mark(rsm.Errorf(rsm.ErrResultDropped,
	"the command was applied, and is not applied again, but its result was dropped: the cluster keeps only the latest 64 MiB of large results"),
	rsm.ErrOutcomeUnknown)

// boundOutcome shrinks an outcome that is about to be stored.
func boundOutcome(own *rsm.Tx, cursor *wire.Cursor, o *wire.Outcome) error {
	rejection, result := o.GetRejection(), o.GetResult()
	if len(result) <= maxSmallResult && proto.Size(rejection) <= maxRejectionText || own.Versions().GetProtocol() < boundedProtocol {
		return nil
	}
	if rejection != nil {
		rejection.Message = shorten(rejection.GetMessage())
		if r := rejection.GetRejection(); r != nil {
			r.Code, r.Message = shorten(r.GetCode()), shorten(r.GetMessage())
		}
		return nil
	}
	cursor.LastResult++
	cursor.ResultBytes += uint64(len(result))
	o.Result, o.ResultNumber = nil, cursor.GetLastResult()
	own.Set(resultKey(o.GetResultNumber()), bytes.Clone(result)) // The proposer may change its own.
	for cursor.GetResultBytes() > maxResultBytes {
		if err := dropOldestResult(own, cursor); err != nil {
			return err
		}
	}
	return nil
}

func shorten(text []byte) []byte {
	if len(text) <= maxRejectionText {
		return text
	}
	return []byte(strings.ToValidUTF8(string(text[:maxRejectionText]), "") + "... (this is a repeat, and the rest of the text was dropped)")
}

// replay returns what a repeat of a command gets.
func replay(own *rsm.Tx, cursor *wire.Cursor, o *wire.Outcome) (core.Outcome, error) {
	switch n := o.GetResultNumber(); {
	case n == 0:
		return core.Outcome{Result: o.GetResult(), Err: rsm.DecodeError(o.GetRejection())}, nil
	case n <= cursor.GetDroppedResult():
		return core.Outcome{Err: errResultDropped}, nil
	default:
		result, err := readResult(own, n)
		return core.Outcome{Result: bytes.Clone(result)}, err // The transaction may share it.
	}
}

func readResult(own *rsm.Tx, n uint64) ([]byte, error) {
	result, found := own.Get(resultKey(n))
	if !found {
		return nil, errors.Join(own.Err(), fmt.Errorf("stored result number %d is missing", n))
	}
	return result, nil
}

func dropOldestResult(own *rsm.Tx, cursor *wire.Cursor) error {
	cursor.DroppedResult++
	result, err := readResult(own, cursor.GetDroppedResult())
	cursor.ResultBytes -= uint64(len(result))
	own.Delete(resultKey(cursor.GetDroppedResult()))
	return err
}

// dropResultOf drops the large result of the oldest idempotency key, if it still has one. Results
// are numbered in the order of their keys, so that is the oldest result.
func dropResultOf(own *rsm.Tx, cursor *wire.Cursor, key []byte) error {
	if cursor.GetResultBytes() == 0 {
		return nil
	}
	o, err := readOutcome(own, key)
	if err != nil || o.GetResultNumber() <= cursor.GetDroppedResult() {
		return err
	}
	return dropOldestResult(own, cursor)
}
