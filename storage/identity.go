package storage

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"strconv"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/google/uuid"
)

// Identity says whose a data directory is.
type Identity struct {
	// Disk is minted by [Open] for a blank directory, and by [Store.SetAside].
	Disk uuid.UUID

	Member uuid.UUID
	Name   string
	// Seat is the directory's Raft ID, or 0 until it is seated.
	Seat uint64

	ClusterID        uuid.UUID
	ClusterName      string
	Epoch, EpochSalt uint64
	// EpochPending says that the data is still that of the epoch before, as a
	// restore or a recovery left it. The next start begins the epoch.
	EpochPending bool

	// Founding is the founding record, if this disk is a founder. It is opaque.
	Founding []byte
	// Tombstone is set once the node has learnt that its seat was dropped. It
	// is opaque.
	Tombstone []byte
}

const (
	// directoryFormat versions everything in a data directory.
	directoryFormat = 1
	// formatPrefix starts the identity file in every format, past and future.
	formatPrefix    = "quorate data directory, format "
	maxIdentitySize = 16 << 20
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func (id Identity) clone() Identity {
	id.Founding, id.Tombstone = bytes.Clone(id.Founding), bytes.Clone(id.Tombstone)
	return id
}

func (id Identity) encode() string {
	var b bytes.Buffer
	fmt.Fprintf(&b, "%s%d\n", formatPrefix, directoryFormat)
	fmt.Fprintf(&b, "disk: %s\nmember: %s\nname: %+q\nseat: %d\n", id.Disk, id.Member, id.Name, id.Seat)
	fmt.Fprintf(&b, "cluster-id: %s\ncluster-name: %+q\n", id.ClusterID, id.ClusterName)
	fmt.Fprintf(&b, "epoch: %d\nepoch-salt: %d\nepoch-pending: %t\n", id.Epoch, id.EpochSalt, id.EpochPending)
	fmt.Fprintf(&b, "founding: %q\n", base64.StdEncoding.EncodeToString(id.Founding))
	fmt.Fprintf(&b, "tombstone: %q\n", base64.StdEncoding.EncodeToString(id.Tombstone))
	fmt.Fprintf(&b, "crc32c: %08x\n", crc32.Checksum(b.Bytes(), castagnoli))
	return b.String()
}

// decodeIdentity accepts only what encode writes. It reads each field as best
// it can and then encodes the result again, which checks the syntax, the order
// and the checksum at once.
func decodeIdentity(text string) (Identity, error) {
	first, rest, _ := strings.Cut(text, "\n")
	if digits, ok := strings.CutPrefix(first, formatPrefix); ok {
		if format, err := strconv.ParseUint(digits, 10, 64); err == nil && format > directoryFormat {
			return Identity{}, newerFormat(format, directoryFormat)
		}
	}
	f := fields{}
	for line := range strings.SplitSeq(rest, "\n") {
		name, value, _ := strings.Cut(line, ": ")
		f[name] = value
	}
	id := Identity{
		Disk: f.uuid("disk"), Member: f.uuid("member"), Name: f.text("name"), Seat: f.number("seat"),
		ClusterID: f.uuid("cluster-id"), ClusterName: f.text("cluster-name"),
		Epoch: f.number("epoch"), EpochSalt: f.number("epoch-salt"), EpochPending: f["epoch-pending"] == "true",
		Founding: f.bytes("founding"), Tombstone: f.bytes("tombstone"),
	}
	if id.encode() != text {
		return Identity{}, damaged("its %s file has been altered or cut short", identityName)
	}
	return id, nil
}

// fields is the lines of an identity file. What does not parse reads as zero.
type fields map[string]string

func (f fields) uuid(name string) uuid.UUID {
	id, _ := uuid.Parse(f[name])
	return id
}

func (f fields) number(name string) uint64 {
	n, _ := strconv.ParseUint(f[name], 10, 64)
	return n
}

func (f fields) text(name string) string {
	s, _ := strconv.Unquote(f[name])
	return s
}

func (f fields) bytes(name string) []byte {
	b, _ := base64.StdEncoding.AppendDecode(nil, []byte(f.text(name)))
	return b
}

func readIdentity(disk vfs.FS, dir string) (id Identity, found bool, err error) {
	text, err := readFile(disk, disk.PathJoin(dir, identityName), maxIdentitySize)
	if errors.Is(err, fs.ErrNotExist) {
		return Identity{}, false, nil
	}
	if err != nil {
		return Identity{}, false, err
	}
	id, err = decodeIdentity(string(text))
	return id, err == nil, err
}

func writeIdentity(disk vfs.FS, dir string, id Identity) error {
	return replaceFile(disk, disk.PathJoin(dir, identityName), id.encode())
}
