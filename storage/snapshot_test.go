package storage

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/cockroachdb/pebble/v2/vfs"
	"google.golang.org/protobuf/proto"
)

// chunks records each Write separately.
type chunks [][]byte

func (c *chunks) Write(p []byte) (int, error) {
	*c = append(*c, bytes.Clone(p))
	return len(p), nil
}

func TestSnapshotReplacesAnotherStateWhole(t *testing.T) {
	want := map[string]string{"\x01": "least", "large": strings.Repeat("0123456789", 300_000), "m": "1"}
	from := open(t, vfs.NewMem()).State()
	check(t, commit(from, at(7, 2), want))
	snap, err := from.Snapshot()
	check(t, err)
	defer snap.Close()
	check(t, commit(from, at(8, 2), map[string]string{"m": "", "n": "later"}))
	check(t, install(from, stream(at(9, 2), map[string]string{"o": "later"})))

	var sent chunks
	n, err := snap.WriteTo(&sent)
	whole := slices.Concat(sent...)
	if check(t, err); n != int64(len(whole)) || snap.Applied().Index != 7 {
		t.Errorf("counted %d of %d bytes, at %+v", n, len(whole), snap.Applied())
	}
	for _, chunk := range sent {
		if len(chunk) > maxChunkSize+32 {
			t.Errorf("a Write had %d bytes", len(chunk))
		}
	}

	dir := t.TempDir()
	to := openAt(t, nil, dir)
	check(t, commit(to.State(), at(1, 1), map[string]string{"a": "flushed", "m": "flushed", "\xff\xff\xfe": "flushed"}))
	check(t, to.State().Flush())
	check(t, commit(to.State(), at(2, 1), map[string]string{"b": "in memory", "\xff\xff\xfe": "", "\xff\xff": "in memory"}))
	staged, err := to.State().Stage(bytes.NewReader(whole))
	check(t, err)
	if to.State().Applied().Index != 2 || staged.Applied().Index != 7 || from.Install(staged) == nil {
		t.Error("staging changed the state, or another state took the snapshot")
	}
	check(t, to.State().Install(staged))
	if staged.Discard(); to.State().Install(staged) == nil {
		t.Error("the snapshot was installed twice")
	}
	expectContents(t, to.State(), want)
	check(t, to.Close())
	s := openAt(t, nil, dir).State()
	if expectContents(t, s, want); s.Applied().Term != 2 || !proto.Equal(s.Applied().Conf, at(7, 2).Conf) {
		t.Errorf("applied %+v", s.Applied())
	}
}

// Backups outlive releases, so these bytes must always load.
func TestStreamFormatIsFixed(t *testing.T) {
	const want = "71756f7261746520736e617073686f74" + "00000001" + // The header.
		"00000034" + // A chunk, with two records and a checksum.
		"00000008" + "00000014" + "006170706c696564" + "0000000000000007" + "0000000000000002" + "08010807" +
		"00000003" + "00000005" + "6b6579" + "76616c7565" +
		"b232cf7e" +
		"00000000" + "db474d67" // The end marker.
	if got := hex.EncodeToString(stream(at(7, 2), map[string]string{"key": "value"})); got != want {
		t.Errorf("got %s", got)
	}
}

func TestBadStreamIsRefusedWithoutATrace(t *testing.T) {
	mem := vfs.NewMem()
	store := open(t, mem)
	applied := appliedRecord(at(7, 2))
	good := rawStream(appliedKey, applied, "a", "1", "b", "")
	var c chunks
	w := newStreamWriter(&c)
	w.record([]byte(appliedKey), []byte(applied))
	for _, key := range []string{"a", "b", "c"} {
		w.send()
		w.record([]byte(key), nil)
	}
	w.end()
	bad := map[string][]byte{
		"trailing byte":      append(bytes.Clone(good), 0),
		"lost chunk":         slices.Concat(c[0], c[1], c[3], c[4]),
		"lost last chunk":    slices.Concat(c[0], c[1], c[2], c[4]),
		"no applied record":  rawStream("a", "1"),
		"short applied":      rawStream(appliedKey, "7"),
		"bad configuration":  rawStream(appliedKey, applied+"\xff"),
		"out of order":       rawStream(appliedKey, applied, "b", "", "a", ""),
		"repeated key":       rawStream(appliedKey, applied, "a", "", "a", ""),
		"reserved key":       rawStream(appliedKey, applied, "\x00z", ""),
		"empty key":          rawStream(appliedKey, applied, "", ""),
		"record past limit":  framed([]byte("\xff\xff\xff\xff\xff\xff\xff\xff")),
		"ends inside record": framed([]byte("\x00\x00\x00\x01\x03\x00\x00\x00k")),
	}
	for i := range good {
		flipped := bytes.Clone(good)
		flipped[i] ^= 1
		bad[fmt.Sprint("cut at ", i)], bad[fmt.Sprint("flip at ", i)] = good[:i], flipped
	}
	for name, stream := range bad {
		want := ErrDamaged
		if slices.Contains([]string{"flip at 16", "flip at 17", "flip at 18"}, name) {
			want = ErrNewerFormat
		}
		if err := install(store.State(), stream); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", name, err, want)
		}
	}
	broken := errors.New("the connection broke")
	for _, n := range []int{30, len(good)} {
		if _, err := store.State().Stage(io.MultiReader(bytes.NewReader(good[:n]), iotest.ErrReader(broken))); !errors.Is(err, broken) {
			t.Errorf("got %v, want the reader's error", err)
		}
	}
	expectNothingStaged(t, mem)
	check(t, store.Err())
	check(t, install(store.State(), slices.Concat(c...)))
	expectContents(t, store.State(), map[string]string{"a": "", "b": "", "c": ""})
}

func TestSendersErrorEndsTheStream(t *testing.T) {
	store := open(t, vfs.NewMem())
	snap, err := store.State().Snapshot()
	check(t, err)
	defer snap.Close()
	r, w := io.Pipe()
	check(t, r.Close())
	if _, err := snap.WriteTo(w); !errors.Is(err, io.ErrClosedPipe) || store.Err() != nil {
		t.Errorf("got %v, and the store has %v", err, store.Err())
	}
}

func TestOpenDeletesWhatWasStagedBeforeACrash(t *testing.T) {
	mem := vfs.NewCrashableMem()
	_, err := open(t, mem).State().Stage(bytes.NewReader(stream(at(7, 2), nil)))
	check(t, err)
	check(t, syncDir(mem, mem.PathJoin(testDir, currentName, stagingName)))
	after := mem.CrashClone(vfs.CrashCloneCfg{})
	open(t, after)
	expectNothingStaged(t, after)
}

func TestStagingMemoryDoesNotGrowWithTheSnapshot(t *testing.T) {
	const valueSize, values = 64 << 10, 4 * stagedTableSize / (64 << 10)
	liveHeap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	s := openAt(t, nil, t.TempDir()).State()
	r, pipe := io.Pipe()
	defer r.Close()
	before, grown := liveHeap(), make(chan int64, 1)
	go func() {
		w, value := newStreamWriter(pipe), make([]byte, valueSize)
		w.record([]byte(appliedKey), []byte(appliedRecord(at(7, 2))))
		for i := range values {
			w.record(fmt.Appendf(nil, "%06d", i), value)
		}
		grown <- liveHeap() - before
		w.end()
		_ = pipe.Close()
	}()
	staged, err := s.Stage(r)
	check(t, err)
	if n := <-grown; n > stagedTableSize/2 || len(staged.paths) < 4 {
		t.Errorf("the heap grew by %d bytes, for %d tables", n, len(staged.paths))
	}
	check(t, s.Install(staged))
	n := 0
	check(t, s.Scan(nil, nil, func(_, value []byte) bool { n += len(value); return true }))
	if n != values*valueSize {
		t.Errorf("%d bytes arrived", n)
	}
}

// framed wraps any payload in a stream with valid checksums, without using the code under
// test.
func framed(payload []byte) []byte {
	out := []byte(streamMagic + "\x00\x00\x00\x01")
	covered := bytes.Clone(out)
	for _, chunk := range append(slices.Collect(slices.Chunk(payload, 1000)), nil) {
		chunk = append(binary.BigEndian.AppendUint32(nil, uint32(len(chunk))), chunk...)
		covered = append(covered, chunk...)
		out = binary.BigEndian.AppendUint32(append(out, chunk...), crc32.Checksum(covered, castagnoli))
	}
	return out
}

// Whatever loads must come out again as it went in. The input is also tried
// as a payload, since a fuzzer would never get past the checksums.
func FuzzSnapshotStream(f *testing.F) {
	seed := stream(at(7, 2), map[string]string{"a": "1", "b": ""})
	f.Add(seed)
	f.Add(seed[len(streamMagic)+2*wordSize : len(seed)-3*wordSize])
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, in := range [][]byte{data, framed(data)} {
			want, err := decodeStream(in)
			if err != nil {
				if !errors.Is(err, ErrDamaged) && !errors.Is(err, ErrNewerFormat) {
					t.Error(err)
				}
				continue
			}
			s := open(t, vfs.NewMem()).State()
			check(t, install(s, in))
			snap, err := s.Snapshot()
			check(t, err)
			var out bytes.Buffer
			check(t, second(snap.WriteTo(&out)))
			if got, err := decodeStream(out.Bytes()); err != nil || !slices.Equal(got, want) {
				t.Errorf("%q came out as %q, %v", want, got, err)
			}
		}
	})
}

func decodeStream(stream []byte) ([]string, error) {
	r, applied, err := newStreamReader(bytes.NewReader(stream))
	if err != nil {
		return nil, err
	}
	all := []string{appliedRecord(applied)}
	for {
		key, value, more, err := r.next()
		if !more {
			return all, err
		}
		all = append(all, string(key), string(value))
	}
}
