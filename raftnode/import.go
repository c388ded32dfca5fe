package raftnode

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/archive"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
	"github.com/quorate/quorate/lease/kv"
	"github.com/quorate/quorate/lease/kv/kvsvc"
	"github.com/quorate/quorate/raftnode/internal/machine"
	"github.com/quorate/quorate/raftnode/internal/monitor"
	"github.com/quorate/quorate/raftnode/internal/outside"
	"github.com/quorate/quorate/storage"
)

// KeyValue is one key of an import.
type KeyValue struct {
	Key   string
	Value []byte
}

// ImportConfig says what [Import] is to write. Each sequence may be nil. Its keys
// must be in ascending order, as Go compares strings, with none repeated. An error
// that it yields ends the import.
type ImportConfig struct {
	// Keys go to the key-value store, with no lease and at revision 1.
	Keys iter.Seq2[KeyValue, error]

	// Machine is the machine that the cluster will run, if any. Import uses its name and version.
	// If it is from [InMemory] or [InDatabase], Import also takes a snapshot of its present state.
	Machine Machine
	// MachineKeys are the machine's state, as if it had set them in a [Tx].
	MachineKeys iter.Seq2[KeyValue, error]
}

// Import writes a backup that holds the given keys, to bring data in from another
// store without a proposal for each. [Restore] it as a new cluster.
//
// It needs no cluster, and uses constant memory. The error matches [ErrLimit] for a key or
// a value that exceeds the usual limits, and [ErrInvalid] for keys out of order. After an
// error, the output is incomplete and Restore refuses it.
func Import(ctx context.Context, w io.Writer, config ImportConfig) (BackupInfo, error) {
	s := settings{Config: Config{Machine: config.Machine}}
	var f configErrors
	if s.checkMachine(&f); config.Machine == nil && config.MachineKeys != nil {
		f.add("Machine", errors.New("it must be set, since MachineKeys is"))
	}
	if machine.OutsideOf(config.Machine).Form != outside.InLibrary && config.MachineKeys != nil {
		f.add("MachineKeys", errors.New("a machine whose state is outside the library has none"))
	}
	if err := f.err(); err != nil {
		return BackupInfo{}, fmt.Errorf("import: %w", err)
	}
	state := imported{config, &wire.Versions{Protocol: wire.Protocol, Machine: s.machineName, MachineVersion: s.machineVersion}}
	size, err := archive.Write(untilDone(ctx, w.Write), &wire.BackupHeader{Index: 1, UnixTime: time.Now().Unix()}, state)
	if err != nil {
		return BackupInfo{}, fmt.Errorf("import: %w", err)
	}
	return BackupInfo{Index: 1, Bytes: size}, nil
}

// imported writes an import as a snapshot. It has no roster: the restored node creates one
// when it begins its epoch.
type imported struct {
	config   ImportConfig
	versions *wire.Versions
}

func (s imported) WriteTo(to io.Writer) (int64, error) {
	return storage.WriteSnapshot(to, storage.Applied{Index: 1, Term: 1}, func(visit func(key, value []byte) bool) error {
		versions, err := proto.Marshal(s.versions)
		if err != nil || !visit(rsm.StoredKey(rsm.Core, []byte(rsm.VersionsKey)), versions) {
			return err
		}
		if more, err := importKeys(rsm.KV, s.config.Keys, kvsvc.Imported, visit); !more {
			return err
		}
		if methods := machine.OutsideOf(s.config.Machine); methods.Form != outside.InLibrary {
			image, err := outside.Import(methods.Form, methods.Monitored(new(monitor.Monitor), nil))
			if err != nil {
				return err
			}
			return image.Records(context.Background())(visit)
		}
		_, err = importKeys(rsm.Machine, s.config.MachineKeys, importedByMachine, visit)
		return err
	})
}

// importKeys passes a service's keys to visit in their stored form, and reports whether to
// continue.
func importKeys(
	service rsm.ServiceID, keys iter.Seq2[KeyValue, error],
	encode func(key, value []byte) (storedKey, storedValue []byte, err error), visit func(key, value []byte) bool,
) (more bool, err error) {
	if keys == nil {
		return true, nil
	}
	first, previous := true, ""
	for pair, err := range keys {
		if err != nil {
			return false, err
		}
		if !first && pair.Key <= previous {
			return false, rsm.Errorf(ErrInvalid, "the %v key %.64q comes after %.64q; sort the keys, and give each once", service, pair.Key, previous)
		}
		key, value, err := encode([]byte(pair.Key), pair.Value)
		if err != nil {
			return false, fmt.Errorf("the %v key %.64q: %w", service, pair.Key, err)
		}
		if !visit(rsm.StoredKey(service, key), value) {
			return false, nil
		}
		first, previous = false, pair.Key
	}
	return true, nil
}

func importedByMachine(key, value []byte) (storedKey, storedValue []byte, err error) {
	if len(key) > kv.MaxKeyBytes || len(value) > kv.MaxValueBytes {
		err = rsm.Errorf(ErrLimit, "the key has %d bytes and the value %d; the limits are 4 KiB and 1 MiB", len(key), len(value))
	}
	return key, value, err
}
