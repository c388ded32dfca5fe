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

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

const (
	memoryFile     = "cluster"
	damagedSuffix  = ".damaged"
	maxMemoryBytes = 1 << 20
)

// recall returns what the client's directory holds, or nil. Since the seeds are
// enough to start from, nothing that is found there is an error.
func recall(config Config) (*wire.ClientMemory, error) {
	if config.Dir == "" {
		return nil, nil
	}
	if err := os.MkdirAll(config.Dir, 0o700); err != nil {
		return nil, fmt.Errorf("make the client's directory: %w", err)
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

// decodeMemory insists on the checksum, because one wrong bit in the cluster's ID
// would make the client refuse every server.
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

// writeMemory replaces the file whole, so that a crash leaves the old or the new.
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

func (t *tracker) rememberID(id []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.memberID = id
	rsm.Poke(t.learnt)
}

// remember keeps the directory up to date, until the client is closed.
func (t *tracker) remember(saved *wire.ClientMemory) {
	var retry <-chan time.Time
	for last := false; !last; {
		select {
		case <-t.learnt:
		case <-retry:
		case <-t.life.Done():
			last = true
		}
		t.mu.Lock()
		d := t.directory
		memory := &wire.ClientMemory{
			Cluster: d.cluster, Version: d.version, Servers: d.servers, ElectionTimeout: int64(d.electionTimeout), Id: t.memberID,
		}
		t.mu.Unlock()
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
