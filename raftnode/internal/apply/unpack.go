package apply

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/wire"
)

// command is a decoded wire.Command, with the origin and proposer of its bundle. Its slices point
// into the entry's data, which the log also uses. So they must not be changed, and keeping one
// keeps the whole entry in memory.
type command struct {
	origin   uint64
	proposer string

	serial    uint64
	service   uint32
	body, key []byte
	keyTime   int64
	client    string
	guard     *wire.Guard
}

// unpacked is a decoded wire.Entry.
//
// Every replica decodes every command, and the generated code would allocate each
// one and copy its body. This reads the same encoding in place, and reuses its list.
type unpacked struct {
	time     int64
	commands []command
}

// The tags of the fields in log.proto. A field with another number or type is
// unknown, and is skipped, as protobuf specifies.
const (
	entryTime    = 1<<3 | tag(protowire.VarintType)
	entryBundles = 2<<3 | tag(protowire.BytesType)

	bundleOrigin   = 1<<3 | tag(protowire.Fixed64Type)
	bundleProposer = 2<<3 | tag(protowire.BytesType)
	bundleCommands = 3<<3 | tag(protowire.BytesType)

	commandSerial  = 1<<3 | tag(protowire.VarintType)
	commandService = 2<<3 | tag(protowire.VarintType)
	commandBody    = 3<<3 | tag(protowire.BytesType)
	commandKey     = 4<<3 | tag(protowire.BytesType)
	commandKeyTime = 5<<3 | tag(protowire.VarintType)
	commandClient  = 6<<3 | tag(protowire.BytesType)
	commandGuard   = 7<<3 | tag(protowire.BytesType)
)

// read replaces u with the entry that data encodes.
func (u *unpacked) read(data []byte) error {
	u.release()
	f := fields{rest: data}
	for f.next() {
		switch f.tag {
		case entryTime:
			u.time = int64(f.number)
		case entryBundles:
			f.err = u.readBundle(f.bytes)
		default:
		}
	}
	return f.err
}

// release drops the references to the entry, so that it can be freed.
func (u *unpacked) release() {
	clear(u.commands)
	u.time, u.commands = 0, u.commands[:0]
}

func (u *unpacked) readBundle(data []byte) error {
	var (
		first    = len(u.commands)
		origin   uint64
		proposer string
		client   string
	)
	f := fields{rest: data}
	for f.next() {
		switch f.tag {
		case bundleOrigin:
			origin = f.number
		case bundleProposer:
			proposer = string(f.bytes)
		case bundleCommands:
			u.commands = append(u.commands, command{})
			c := &u.commands[len(u.commands)-1]
			f.err = c.read(f.bytes, client)
			client = c.client
		default:
		}
	}
	for i := first; i < len(u.commands); i++ {
		u.commands[i].origin, u.commands[i].proposer = origin, proposer
	}
	return f.err
}

// read decodes a command. If its client is likelyClient, that saves an allocation.
func (c *command) read(data []byte, likelyClient string) error {
	f := fields{rest: data}
	for f.next() {
		switch f.tag {
		case commandSerial:
			c.serial = f.number
		case commandService:
			c.service = uint32(f.number)
		case commandBody:
			c.body = f.bytes
		case commandKey:
			c.key = f.bytes
		case commandKeyTime:
			c.keyTime = int64(f.number)
		case commandClient:
			if c.client = likelyClient; string(f.bytes) != likelyClient {
				c.client = string(f.bytes)
			}
		case commandGuard:
			c.guard = cmp.Or(c.guard, &wire.Guard{})
			f.err = proto.UnmarshalOptions{Merge: true}.Unmarshal(f.bytes, c.guard)
		default:
		}
	}
	return f.err
}

// tag is a field's number and type, as they are encoded.
type tag uint64

// fields walks an encoded message, until its end or an error.
type fields struct {
	rest []byte
	err  error

	// These describe the field that was read last. Its value is in number or in bytes, depending on
	// its wire type.
	tag    tag
	number uint64
	bytes  []byte
}

func (f *fields) next() bool {
	if f.err != nil || len(f.rest) == 0 {
		return false
	}
	field, kind, n := protowire.ConsumeTag(f.rest)
	if n >= 0 {
		f.tag, f.rest = tag(protowire.EncodeTag(field, kind)), f.rest[n:]
		switch kind {
		case protowire.VarintType:
			f.number, n = protowire.ConsumeVarint(f.rest)
		case protowire.Fixed64Type:
			f.number, n = protowire.ConsumeFixed64(f.rest)
		case protowire.BytesType:
			f.bytes, n = protowire.ConsumeBytes(f.rest)
			f.bytes = slices.Clip(f.bytes) // An append must not reach the next field.
		default:
			n = protowire.ConsumeFieldValue(field, kind, f.rest)
		}
	}
	if n < 0 {
		f.err = protowire.ParseError(n)
		return false
	}
	f.rest = f.rest[n:]
	return true
}
