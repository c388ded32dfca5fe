package client

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/quorate/quorate/internal/pathname"
	"github.com/quorate/quorate/internal/wire"
)

const (
	memoryFile     = "cluster"
	damagedSuffix  = ".damaged"
	maxMemoryBytes = 1 << 20
)

// loadSaved returns the state saved in the client's directory, or nil. A missing or damaged file
// is not an error, because the client can start from its seeds.
func loadSaved(config Config) (*wire.ClientMemory, error) {
	if config.Dir == "" {
		return nil, nil
	}
	if err := os.MkdirAll(config.Dir, 0o700); err != nil {
		return nil, fmt.Errorf("make the client's directory: %w", pathname.Explain(config.Dir, err))
	}
	path := filepath.Join(config.Dir, memoryFile)
	memory, err := readMemory(path)
	switch name := memory.GetCluster().GetName(); {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		aside := path + damagedSuffix
		config.Logger.Warn("setting a damaged file aside, and starting from the seeds", "file", aside,
			"reason", errors.Join(err, os.RemoveAll(aside), os.Rename(path, aside)).Error())
	case config.Cluster != "" && !strings.EqualFold(name, config.Cluster),
		config.ClusterID != "" && clusterID(memory.GetCluster()) != config.pinnedID():
		config.Logger.Warn("forgetting another cluster, and starting from the seeds", "file", path, "cluster", name)
	default:
		return memory, nil
	}
	return nil, nil
}

func readMemory(path string) (*wire.ClientMemory, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxMemoryBytes))
	if err != nil {
		return nil, err
	}
	return decodeMemory(data)
}

// decodeMemory decodes the file in which a client saves its cluster's identity and servers. It
// verifies the checksum, because one wrong bit in the cluster's ID would make the client refuse
// every server.
func decodeMemory(data []byte) (*wire.ClientMemory, error) {
	end := len(data) - crc32.Size
	if end < 0 || crc32.ChecksumIEEE(data[:end]) != binary.BigEndian.Uint32(data[end:]) {
		return nil, errors.New("its checksum is wrong")
	}
	memory := &wire.ClientMemory{}
	if err := proto.Unmarshal(data[:end], memory); err != nil {
		return nil, err
	}
	if !memory.GetCluster().Known() {
		return nil, errors.New("it names no cluster")
	}
	return memory, nil
}

// writeMemory saves the cluster's identity and servers in dir. It replaces the file atomically, so
// that a crash leaves either the old or the new one.
func writeMemory(dir string, memory *wire.ClientMemory) error {
	data, err := proto.Marshal(memory)
	if err != nil {
		return err
	}
	file, err := os.CreateTemp(dir, memoryFile+".*.tmp")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.Write(binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data)))
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), filepath.Join(dir, memoryFile))
}

// keepSaved saves the cluster's identity and servers, and an observer's UUID, in Config.Dir
// whenever they change. It returns when the client is closed.
func (t *tracker) keepSaved(saved *wire.ClientMemory) {
	var retry <-chan time.Time
	for last := false; !last; {
		select {
		case <-t.unsaved:
		case <-retry:
		case <-t.life.Done():
			last = true
		}
		d := t.known()
		memory := &wire.ClientMemory{
			Cluster: d.cluster, Version: d.version, Servers: d.servers, ElectionTimeout: int64(d.electionTimeout), Id: *t.memberID.Load(),
		}
		if d.cluster == nil || proto.Equal(memory, saved) {
			continue
		}
		err := writeMemory(t.config.Dir, memory)
		if err == nil {
			saved, retry = memory, nil
			continue
		}
		if retry == nil {
			t.config.Logger.Warn("cannot remember the cluster's servers", "reason", err.Error())
		}
		retry = time.After(time.Minute)
	}
}
