package raftnodetest

import (
	"bytes"
	"fmt"
	"io/fs"
	"math"
	"path/filepath"
	"strings"
	"unicode"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/quorate/quorate/internal/archive"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/storage"
)

// This file renders stored data as text, one line per record. The text of past releases is checked
// in and never regenerated, so its format must not change.

// recordMessages says what is stored under each first byte of a service's keys. The
// values of the others are shown as they are.
var recordMessages = map[string]proto.Message{
	"core c": &wire.Cursor{}, "core k": &wire.Outcome{}, "core v": &wire.Versions{},

	"membership h": &wire.MembershipHeader{}, "membership g": &wire.MembershipGoalRecord{},
	"membership m": &wire.MembershipMemberRecord{}, "membership o": &wire.MembershipOperationRecord{},
	"membership t": &wire.MembershipTombstoneRecord{}, "membership c": &wire.ObserverHeader{},
	"membership v": &wire.ObserverRecord{}, "membership x": &wire.ObserverTombstone{},
	"membership r": &wire.MembershipRefusal{}, "membership d": &wire.ObserverGrace{},

	"lease a": &wire.LeaseAttachment{}, "lease c": &wire.LeaseCounters{}, "lease l": &wire.LeaseRecord{}, "lease r": &wire.LeaseRenewals{},

	"kv c": &wire.KVCounters{}, "kv k": &wire.KVRecord{}, "kv r": &wire.KVHead{}, "kv h": &wire.KVChange{}, "kv t": &wire.KVTrimming{},

	"machine-history r": &wire.KVHead{}, "machine-history h": &wire.KVRecord{}, "machine-history t": &wire.KVTrimming{},
}

var commandMessages = map[rsm.ServiceID]proto.Message{
	rsm.Core: &wire.Versions{}, rsm.Membership: &wire.MembershipCommand{}, rsm.Leases: &wire.LeaseCommand{}, rsm.KV: &wire.KVCommand{},
	rsm.MachineHistory: &wire.MachineHistoryCommand{},
}

// kinds is the services, key prefixes, messages, fields and enum values that have been rendered.
type kinds map[string]bool

func raw(value []byte) string {
	if bytes.ContainsFunc(value, func(r rune) bool { return r > unicode.MaxASCII || !unicode.IsPrint(r) }) {
		return fmt.Sprintf("0x%x", value)
	}
	return fmt.Sprintf("%q", value)
}

// decode shows value as a message of the given type, or for nil as it is.
func (k kinds) decode(as proto.Message, value []byte) string {
	if as == nil {
		return raw(value)
	}
	m := as.ProtoReflect().New()
	if err := proto.Unmarshal(value, m.Interface()); err != nil {
		return fmt.Sprintf("%s (%v)", raw(value), err)
	}
	return k.message(m)
}

// message stands in for prototext, whose output is unstable on purpose.
func (k kinds) message(m protoreflect.Message) string {
	k[string(m.Descriptor().FullName())] = true
	var words []string
	for i := range m.Descriptor().Fields().Len() {
		field := m.Descriptor().Fields().Get(i)
		if !m.Has(field) {
			continue
		}
		k[string(field.FullName())] = true
		if !field.IsList() {
			words = append(words, k.field(m, field, m.Get(field)))
			continue
		}
		for j := range m.Get(field).List().Len() {
			words = append(words, k.field(m, field, m.Get(field).List().Get(j)))
		}
	}
	if unknown := m.GetUnknown(); len(unknown) > 0 {
		words = append(words, "unknown:"+raw(unknown))
	}
	return "{" + strings.Join(words, " ") + "}"
}

func (k kinds) field(of protoreflect.Message, field protoreflect.FieldDescriptor, value protoreflect.Value) string {
	text := value.String()
	switch v := value.Interface().(type) {
	case protoreflect.Message:
		text = k.message(v)
	case protoreflect.EnumNumber:
		if known := field.Enum().Values().ByNumber(v); known != nil {
			k[string(known.FullName())], text = true, string(known.Name())
		}
	case string:
		text = fmt.Sprintf("%+q", v)
	case []byte:
		var as proto.Message
		if command, ok := of.Interface().(*wire.Command); ok && field.Name() == "body" {
			service := rsm.ServiceOf(command.GetService())
			k[service.String()+" command"], as = true, commandMessages[service]
		} else if _, ok := of.Interface().(*raftpb.ConfChangeV2); ok {
			as = &wire.Entry{}
		}
		text = k.decode(as, v)
	}
	return string(field.Name()) + ":" + text
}

func (k kinds) state(applied storage.Applied, records storage.Records) []string {
	lines := []string{fmt.Sprintf("applied %d term %d %s", applied.Index, applied.Term, k.message(applied.Conf.ProtoReflect()))}
	err := records(func(key, value []byte) bool {
		service := rsm.ServiceID(key[0])
		kind, rest := service.String(), key[1:]
		if k[kind+" record"] = true; service != rsm.Machine {
			kind, rest = kind+" "+string(rest[:1]), rest[1:]
			k[kind] = true
		}
		as := recordMessages[kind]
		if kind == "lease a" && len(value) == 0 {
			as = nil // The first release's attachments had no value, and its text shows none.
		}
		lines = append(lines, fmt.Sprintf("%s %s = %s", kind, raw(rest), k.decode(as, value)))
		return true
	})
	return sure(lines, err)
}

func (k kinds) stateOf(store *storage.Store) []string {
	return k.state(store.State().Applied(), func(visit func(key, value []byte) bool) error { return store.State().Scan(nil, nil, visit) })
}

// unapplied shows the entries that a start would replay.
func (k kinds) unapplied(store *storage.Store) (lines []string) {
	for _, e := range sure(store.Log().Entries(store.State().Applied().Index+1, sure(store.Log().LastIndex())+1, math.MaxUint64)) {
		var as proto.Message = &wire.Entry{}
		if e.GetType() != raftpb.EntryNormal {
			as = &raftpb.ConfChangeV2{}
		}
		lines = append(lines, fmt.Sprintf("entry %d term %d %s", e.GetIndex(), e.GetTerm(), k.decode(as, e.GetData())))
	}
	return lines
}

func (k kinds) directory(store *storage.Store) []string {
	id, log := store.Identity(), store.Log()
	lines := []string{
		fmt.Sprintf("disk %s member %s name %q seat %d", id.Disk, id.Member, id.Name, id.Seat),
		fmt.Sprintf("cluster %s %q epoch %d salt %d pending %t", id.ClusterID, id.ClusterName, id.Epoch, id.EpochSalt, id.EpochPending),
		"founding " + k.decode(&wire.Founding{}, id.Founding),
		"tombstone " + k.decode(&wire.Tombstone{}, id.Tombstone),
		fmt.Sprintf("log %d to %d %s applied %d", sure(log.FirstIndex()), sure(log.LastIndex()),
			k.message(log.HardState().ProtoReflect()), store.State().Applied().Index),
	}
	for _, aside := range store.Asides() {
		lines = append(lines, "set aside "+filepath.Base(aside.Path))
	}
	return lines
}

func (k kinds) backup(files fs.FS) (header string, state []string) {
	backup := sure(archive.NewReader(bytes.NewReader(sure(fs.ReadFile(files, "backup")))))
	applied, records, err := storage.ReadSnapshot(backup)
	return k.message(backup.Header.ProtoReflect()), k.state(applied, sure(records, err))
}

// everything shows all of a story's files. The state that several of them hold is
// shown once, from the backup.
func (k kinds) everything(files fs.FS) (lines []string) {
	for _, dir := range []string{"founder", "pending", "c", "b", "a"} {
		examine(files, dir, func(store *storage.Store) {
			lines = append(append(lines, "# "+dir), k.directory(store)...)
			if dir == "a" {
				lines = append(lines, k.unapplied(store)...)
			}
		})
	}
	memory := sure(fs.ReadFile(files, "observer/cluster"))
	header, state := k.backup(files)
	return append(append(lines, "# observer", k.decode(&wire.ClientMemory{}, memory[:len(memory)-4]), "# backup", header), state...)
}

// examine opens a copy of one of a story's directories.
func examine(files fs.FS, dir string, use func(*storage.Store)) {
	store := sure(storage.Open(dataDir, storage.Options{FS: diskWith(files, dir).files, Memory: memory}))
	use(store)
	sure(0, store.Close())
}

// diskWith returns a disk whose data directory is one of a story's.
func diskWith(files fs.FS, dir string) *disk {
	d, files := newDisk(), sure(fs.Sub(files, dir))
	return sure(d, fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		path := d.files.PathJoin(dataDir, name)
		if sure(entry, err).IsDir() {
			return d.files.MkdirAll(path, 0o700)
		}
		file := sure(d.files.Create(path, ""))
		sure(file.Write(sure(fs.ReadFile(files, name))))
		return file.Close()
	}))
}
