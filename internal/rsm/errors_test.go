package rsm_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/quorate/quorate/internal/rsm"
)

func TestErrorsMatchTheSameSentinelsAfterTheWire(t *testing.T) {
	sent := rsm.OutcomeUnknown(fmt.Errorf("put %s: %w", "\xff", rsm.Errorf(rsm.ErrLimit, "too slow: %w", context.DeadlineExceeded)))
	received := rsm.DecodeError(rsm.EncodeError(fmt.Errorf("%w", rsm.DecodeError(rsm.EncodeError(sent)))))
	for target, want := range map[error]bool{
		rsm.ErrOutcomeUnknown: true, rsm.ErrLimit: true, context.DeadlineExceeded: true,
		rsm.ErrNotApplied: false, rsm.ErrInvalid: false, context.Canceled: false,
	} {
		if errors.Is(sent, target) != want || errors.Is(received, target) != want {
			t.Errorf("%q should match: %t", target, want)
		}
	}
	if received.Error() != sent.Error() || rsm.DecodeError(rsm.EncodeError(nil)) != nil {
		t.Errorf("sent %q, received %q", sent, received)
	}
}
