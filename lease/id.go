package lease

import (
	"strconv"
	"strings"

	"github.com/quorate/quorate/internal/rsm"
)

// ID names a lease. IDs count up, perhaps with gaps, and a cluster never gives
// one out twice. Zero is no lease.
//
// In JSON an ID is a string, which for zero is empty.
type ID uint64

// ParseID is the inverse of [ID.String]. It ignores surrounding space.
func ParseID(text string) (ID, error) {
	n, err := strconv.ParseUint(strings.TrimSpace(text), 10, 64)
	if err != nil {
		return 0, rsm.Errorf(rsm.ErrInvalid, "%.64q is not a lease ID: use the decimal number that the grant returned", text)
	}
	return ID(n), nil
}

// String returns id in decimal.
func (id ID) String() string { return strconv.FormatUint(uint64(id), 10) }

// MarshalText returns id in decimal, or nothing for zero.
func (id ID) MarshalText() ([]byte, error) {
	if id == 0 {
		return []byte{}, nil
	}
	return []byte(id.String()), nil
}

// UnmarshalText is the inverse of [ID.MarshalText].
func (id *ID) UnmarshalText(text []byte) error {
	if len(text) == 0 {
		*id = 0
		return nil
	}
	parsed, err := ParseID(string(text))
	if err != nil {
		return err
	}
	*id = parsed
	return nil
}
