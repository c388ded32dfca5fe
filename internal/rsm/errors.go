package rsm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/quorate/quorate/internal/wire"
)

// The errors that a call on any service can return.
var (
	ErrNotApplied     = NewError(notAppliedCode, "not applied")
	ErrOutcomeUnknown = NewError(outcomeUnknownCode, "outcome unknown")
	ErrInvalid        = NewError("invalid", "invalid request")
	ErrLimit          = NewError("limit", "past a limit")
	ErrKeyReused      = NewError("key-reused", "the key was already used for another request")
	ErrResultDropped  = NewError("result-dropped", "the write was applied, and its result is no longer kept")
	ErrClosed         = NewError("closed", "closed")
	ErrNotMember      = NewError("not-member", "this node is not a member")
	ErrRemoved        = NewError("removed", "removed from the cluster")
	ErrInterrupted    = NewError("interrupted", "interrupted")
	ErrOverloaded     = NewError("overloaded", "overloaded")
	ErrDeposed        = NewError("deposed", "this node's term as leader has ended")
	ErrDiverged       = NewError("diverged", "the replicas have diverged")

	// These describe stored data: a directory, a snapshot or a backup.
	ErrDamaged     = NewError("damaged", "damaged")
	ErrNewerFormat = NewError("newer-format", "written in a newer format")
)

// ErrFellBehind ends a watch's stream whose reader did not keep up. It matches [ErrInterrupted], but
// says nothing about the cluster.
var ErrFellBehind = Errorf(ErrInterrupted, "the watch's reader fell behind")

// ErrMachineFailed is matched by the error of a node that was stopped by a failure of the
// user's machine. It has no code, so it is not sent to other processes.
var ErrMachineFailed = errors.New("the machine failed")

const notAppliedCode, outcomeUnknownCode, rejectedCode = "not-applied", "outcome-unknown", "rejected"

// NewError returns a sentinel error that [errors.Is] still matches after it has been sent
// to another process, however it was wrapped. The code must be unique, and is part of the
// protocol.
func NewError(code, text string) error {
	return &codedError{codes: []string{code}, text: text}
}

// Errorf is like [fmt.Errorf], but the error also matches kind. The text of kind is not
// added to the message.
func Errorf(kind error, format string, args ...any) error {
	return Mark(fmt.Errorf(format, args...), kind)
}

// Mark returns an error that has err's message, and that [errors.Is] matches with both err and
// kind.
func Mark(err, kind error) error {
	return &markedError{err, kind}
}

// Reject marks err as a rejection. If Apply returns one, the command is undone and the node
// keeps running. Its codes must be the same on every replica.
func Reject(err error) error {
	return Mark(Mark(err, errRejected), ErrNotApplied)
}

// Rejectf is Reject(Errorf(kind, format, args...)).
func Rejectf(kind error, format string, args ...any) error {
	return Reject(Errorf(kind, format, args...))
}

// IsRejection reports whether err was made by [Reject].
func IsRejection(err error) bool { return errors.Is(err, errRejected) }

var errRejected = NewError(rejectedCode, "rejected")

// A failed write's message ends with one of these.
const (
	notAppliedText     = " (not applied)"
	outcomeUnknownText = " (outcome unknown: it may yet take effect)"
)

// NotApplied marks err as the failure of a write that changed nothing and never will.
func NotApplied(err error) error {
	if errors.Is(err, ErrNotApplied) {
		return err
	}
	return Errorf(ErrNotApplied, "%w%s", err, notAppliedText)
}

// OutcomeUnknown marks err as the failure of a write that may have taken effect, or may still do
// so. The result never matches [ErrNotApplied], even if err does, since err describes only one
// attempt at the write.
func OutcomeUnknown(err error) error {
	if errors.Is(err, ErrNotApplied) {
		err = without(err, notAppliedCode, rejectedCode)
	}
	if errors.Is(err, ErrOutcomeUnknown) {
		return err
	}
	return Errorf(ErrOutcomeUnknown, "%w%s", err, outcomeUnknownText)
}

// Unsent returns the error for a write that was never sent, because an earlier write that it
// depended on failed with err. The result matches [ErrNotApplied], whatever the outcome of the
// earlier write.
func Unsent(err error) error {
	return NotApplied(without(err, notAppliedCode, rejectedCode, outcomeUnknownCode))
}

// without returns an error with the [Reason] of err, and all its codes except those given.
func without(err error, codes ...string) error {
	kept := slices.DeleteFunc(appendCodes(nil, err), func(code string) bool { return slices.Contains(codes, code) })
	return &codedError{text: Reason(err), codes: kept}
}

// Reason returns a failed write's message without the suffix that states its outcome.
func Reason(err error) string {
	return strings.TrimSuffix(strings.TrimSuffix(err.Error(), notAppliedText), outcomeUnknownText)
}

// codedError is either a sentinel, with one code, or an error received from another
// process, with the code of every sentinel that it wrapped there.
type codedError struct {
	codes []string
	text  string
	// rejection is the [Rejection] that an error from the wire wrapped, if any.
	rejection error
}

func (e *codedError) Unwrap() error { return e.rejection }

func (e *codedError) Error() string { return e.text }

func (e *codedError) Is(target error) bool {
	code, ok := codeOf(target)
	return ok && slices.Contains(e.codes, code)
}

// codeOf returns the code of a sentinel.
func codeOf(err error) (string, bool) {
	switch err { //nolint:errorlint // This is the comparison that errors.Is asks for.
	case context.Canceled:
		return "canceled", true
	case context.DeadlineExceeded:
		return "deadline", true
	}
	if e, ok := err.(*codedError); ok && len(e.codes) == 1 { //nolint:errorlint // As above.
		return e.codes[0], true
	}
	return "", false
}

type markedError struct{ err, kind error }

func (e *markedError) Error() string   { return e.err.Error() }
func (e *markedError) Unwrap() []error { return []error{e.err, e.kind} }

// EncodeError returns err's message, the codes of the sentinels in it and its
// [Rejection], or nil for nil.
func EncodeError(err error) *wire.Error {
	if err == nil {
		return nil
	}
	encoded := &wire.Error{Codes: appendCodes(nil, err), Message: []byte(err.Error())}
	if r, ok := errors.AsType[*Rejection](err); ok {
		encoded.Rejection = &wire.Rejection{Code: []byte(r.Code), Message: []byte(r.Message)}
	}
	return encoded
}

func appendCodes(codes []string, err error) []string {
	switch e := err.(type) { //nolint:errorlint // This walks the tree itself.
	case *codedError:
		return append(codes, e.codes...)
	case interface{ Unwrap() error }:
		return appendCodes(codes, e.Unwrap())
	case interface{ Unwrap() []error }:
		for _, inner := range e.Unwrap() {
			codes = appendCodes(codes, inner)
		}
	}
	if code, ok := codeOf(err); ok {
		codes = append(codes, code)
	}
	return codes
}

// DecodeError is the inverse of [EncodeError].
func DecodeError(e *wire.Error) error {
	if e == nil {
		return nil
	}
	decoded := &codedError{codes: e.GetCodes(), text: string(e.GetMessage())}
	if r := e.GetRejection(); r != nil {
		decoded.rejection = &Rejection{Code: string(r.GetCode()), Message: string(r.GetMessage())}
	}
	return decoded
}
