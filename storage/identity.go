package storage

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/google/uuid"
)

// Identity says which member, seat (Raft node ID) and cluster a data directory belongs to.
type Identity struct {
	// Disk is the disk ID: a random ID for this directory's log and state. [Open] generates
	// one for a new directory, and [Store.SetAside] replaces it.
	Disk uuid.UUID

	Member uuid.UUID
	Name   string
	// Seat is the Raft node ID that is tied to this directory, or 0 if it has none yet.
	Seat uint64

	ClusterID        uuid.UUID
	ClusterName      string
	Epoch, EpochSalt uint64
	// EpochPending is true after a restore or a recovery, while the log and state still belong
	// to the previous epoch. The next start begins the new epoch.
	EpochPending bool

	// Founding is set if this directory is one of those that founded the cluster. This package
	// does not interpret it.
	Founding []byte
	// Tombstone is set once the node has learnt that its seat was removed from the cluster.
	// This package does not interpret it.
	Tombstone []byte
}

const (
	// directoryFormat is the format number of everything in a data directory.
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

// identityLayout is the identity file without its last line, which is the checksum.
const identityLayout = formatPrefix + "%d\ndisk: %s\nmember: %s\nname: %+q\nseat: %d\ncluster-id: %s\ncluster-name: %+q\n" +
	"epoch: %d\nepoch-salt: %d\nepoch-pending: %t\nfounding: %q\ntombstone: %q\n"

func (id Identity) encode() string {
	text := fmt.Sprintf(identityLayout, directoryFormat, id.Disk, id.Member, id.Name, id.Seat, id.ClusterID, id.ClusterName,
		id.Epoch, id.EpochSalt, id.EpochPending,
		base64.StdEncoding.EncodeToString(id.Founding), base64.StdEncoding.EncodeToString(id.Tombstone))
	return fmt.Sprintf("%scrc32c: %08x\n", text, crc32.Checksum([]byte(text), castagnoli))
}

// decodeIdentity accepts only what encode writes. It ignores errors while it parses,
// and then encodes the result again and compares. That one comparison checks the
// syntax, the order of the fields and the checksum.
func decodeIdentity(text string) (id Identity, err error) {
	first, _, _ := strings.Cut(text, "\n")
	if digits, ok := strings.CutPrefix(first, formatPrefix); ok {
		if format, err := strconv.ParseUint(digits, 10, 64); err == nil && format > directoryFormat {
			return Identity{}, newerFormat(format, directoryFormat)
		}
	}
	var disk, member, cluster, founding, tombstone string
	_, _ = fmt.Sscanf(text, strings.ReplaceAll(identityLayout, "%+q", "%q"), new(int), &disk, &member, &id.Name, &id.Seat,
		&cluster, &id.ClusterName, &id.Epoch, &id.EpochSalt, &id.EpochPending, &founding, &tombstone)
	id.Disk, _ = uuid.Parse(disk)
	id.Member, _ = uuid.Parse(member)
	id.ClusterID, _ = uuid.Parse(cluster)
	id.Founding, _ = base64.StdEncoding.AppendDecode(nil, []byte(founding))
	id.Tombstone, _ = base64.StdEncoding.AppendDecode(nil, []byte(tombstone))
	if id.encode() != text {
		return Identity{}, damaged("its %s file has been altered or cut short", identityName)
	}
	return id, nil
}

func readIdentity(disk vfs.FS, dir string) (id Identity, found bool, err error) {
	text, found, err := readIfExists(disk, disk.PathJoin(dir, identityName), maxIdentitySize)
	if !found {
		return Identity{}, false, err
	}
	id, err = decodeIdentity(string(text))
	return id, err == nil, err
}

func writeIdentity(disk vfs.FS, dir string, id Identity) error {
	return replaceFile(disk, disk.PathJoin(dir, identityName), id.encode())
}
