package outside

import (
	"encoding/binary"
	"math"

	"github.com/quorate/quorate/internal/rsm"
)

// The first bytes of the keys under [rsm.Outside]. The images come last of all the state's keys, so
// the tables of a new one overlap no others.
const (
	headerKey     = 'h'
	journalPrefix = 'j' // Then a position.
	imagePrefix   = 's' // Then a generation and an offset.

	// endOffset is in the key of an image's last record, whose value is the image's size.
	endOffset = math.MaxUint64
)

// key returns a key as it is stored, with the service's number.
func key(kind byte, numbers ...uint64) []byte {
	return appendNumbers(append(make([]byte, 0, 2+8*len(numbers)), byte(rsm.Outside), kind), numbers...)
}

func appendNumbers(to []byte, numbers ...uint64) []byte {
	for _, n := range numbers {
		to = binary.BigEndian.AppendUint64(to, n)
	}
	return to
}

// readNumbers is the inverse of appendNumbers. It returns what follows the numbers.
func readNumbers(from []byte, numbers ...*uint64) (rest []byte, ok bool) {
	if len(from) < 8*len(numbers) {
		return nil, false
	}
	for _, n := range numbers {
		*n, from = binary.BigEndian.Uint64(from), from[8:]
	}
	return from, true
}

// Series returns the prefixes under which keys are added and deleted in order.
func Series() [][]byte { return [][]byte{key(journalPrefix), key(imagePrefix)} }

func damaged(what string) error {
	return rsm.Errorf(rsm.ErrDamaged, "the state is damaged: %s of the machine cannot be read", what)
}

// header is the zero value if the state has none.
type header struct {
	form Form
	// generation is the number of the current image, or zero if there is none. Position is that of the
	// last command in the image.
	generation, position uint64
	// durable is the last position that a database has reported as durable, so the journal may lack
	// any command up to it.
	durable uint64
}

func (h header) encode() []byte {
	return appendNumbers(nil, uint64(h.form), h.generation, h.position, h.durable)
}

func decodeHeader(value []byte) (h header, _ error) {
	var form uint64
	if rest, ok := readNumbers(value, &form, &h.generation, &h.position, &h.durable); !ok || len(rest) > 0 || form != uint64(InMemory) && form != uint64(InDatabase) {
		return header{}, damaged("the header")
	}
	h.form = Form(form)
	return h, nil
}

func readHeader(state rsm.Reader) (header, error) {
	value, found, err := state.Get(key(headerKey))
	if !found {
		return header{}, err
	}
	return decodeHeader(value)
}

// encode returns the value of a command's record in the journal.
func (c Command) encode() []byte {
	value := make([]byte, 0, 5*8+len(c.Proposer)+len(c.Client)+len(c.Data))
	value = appendNumbers(value, c.Index, uint64(c.Time), uint64(c.Version), uint64(len(c.Proposer)), uint64(len(c.Client)))
	return append(append(append(value, c.Proposer...), c.Client...), c.Data...)
}

// decodeCommand returns a command whose Data is part of value.
func decodeCommand(storedKey, value []byte) (c Command, _ error) {
	var time, version, proposer, client uint64
	_, keyOK := readNumbers(storedKey[2:], &c.Position)
	rest, ok := readNumbers(value, &c.Index, &time, &version, &proposer, &client)
	if size := uint64(len(rest)); !keyOK || !ok || version > math.MaxUint32 || proposer > size || client > size-proposer {
		return Command{}, damaged("a command in the journal")
	}
	c.Time, c.Version = rsm.Time(time), uint32(version)
	c.Proposer, c.Client, c.Data = string(rest[:proposer]), string(rest[proposer:][:client]), rest[proposer+client:]
	return c, nil
}
