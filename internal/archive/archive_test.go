package archive

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"testing"
	"testing/iotest"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

func written(t testing.TB, snapshot []byte) []byte {
	t.Helper()
	var out bytes.Buffer
	size, err := Write(&out, &wire.BackupHeader{Index: 7, Node: "a"}, bytes.NewReader(snapshot))
	if err != nil || size != int64(out.Len()) {
		t.Fatalf("wrote %d bytes, and reported %d, %v", out.Len(), size, err)
	}
	return out.Bytes()
}

func read(from io.Reader) ([]byte, error) {
	r, err := NewReader(from)
	if err != nil {
		return nil, err
	}
	return io.ReadAll(r)
}

func refused(err error) bool {
	return errors.Is(err, rsm.ErrDamaged) || errors.Is(err, rsm.ErrNewerFormat)
}

func TestSnapshotComesOutAsItWentInHoweverItIsRead(t *testing.T) {
	for _, size := range []int{0, 1, trailerSize, bufferSize - trailerSize, bufferSize, 2*bufferSize + 1} {
		snapshot := make([]byte, size)
		_, _ = rand.NewChaCha8([32]byte{}).Read(snapshot)
		for _, pieces := range []func(io.Reader) io.Reader{iotest.HalfReader, iotest.OneByteReader, iotest.DataErrReader} {
			if got, err := read(pieces(bytes.NewReader(written(t, snapshot)))); err != nil || !bytes.Equal(got, snapshot) {
				t.Fatalf("%d bytes came out as %d, %v", size, len(got), err)
			}
		}
	}
}

func TestEveryCutAndEveryAlteredByteIsRefused(t *testing.T) {
	backup := written(t, []byte("a snapshot that ends like a backup"+endMark+"0123456789abcdef0123456789abcdef"))
	for i := range backup {
		if _, err := read(bytes.NewReader(backup[:i])); !refused(err) {
			t.Errorf("cut to %d bytes: %v", i, err)
		}
		altered := bytes.Clone(backup)
		altered[i] ^= 1
		if _, err := read(bytes.NewReader(altered)); !refused(err) {
			t.Errorf("altered at byte %d: %v", i, err)
		}
	}
}

func TestBrokenSourceIsNotTakenForDamage(t *testing.T) {
	backup, broken := written(t, []byte("snapshot")), errors.New("broken")
	for i := range len(backup) + 1 {
		if _, err := read(io.MultiReader(bytes.NewReader(backup[:i]), iotest.ErrReader(broken))); !errors.Is(err, broken) {
			t.Errorf("broken after %d bytes: %v", i, err)
		}
	}
}

// The input is tried as a backup, and as the snapshot in one.
func FuzzReader(f *testing.F) {
	f.Add(written(f, []byte("snapshot")))
	f.Fuzz(func(t *testing.T, data []byte) {
		if _, err := read(bytes.NewReader(data)); err != nil && !refused(err) {
			t.Error(err)
		}
		if got, err := read(bytes.NewReader(written(t, data))); err != nil || !bytes.Equal(got, data) {
			t.Errorf("%q came out as %q, %v", data, got, err)
		}
	})
}
