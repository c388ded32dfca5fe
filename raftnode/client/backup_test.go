package client

import (
	"bytes"
	"context"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/quorate/quorate/internal/archive"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// Backup does what the fake's name says.
func (f *fake) Backup(_ context.Context, to io.Writer) error {
	var whole bytes.Buffer
	if _, err := archive.Write(&whole, &wire.BackupHeader{Index: 7}, strings.NewReader("the state")); err != nil {
		return err
	}
	backup := whole.Bytes()
	switch f.name {
	case "refuses":
		return errDraining
	case "breaks":
		_, _ = to.Write(backup[:40])
		return errDraining
	case "garbles":
		backup[bytes.Index(backup, []byte("state"))]++
	}
	_, err := to.Write(backup)
	return err
}

func TestBackupMovesToAnotherServerOnlyBeforeItsFirstByte(t *testing.T) {
	for first, want := range map[string]error{"refuses": nil, "breaks": ErrClosed, "garbles": rsm.ErrDamaged} {
		t.Run(first, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				w.serve(first)
				c, _ := w.connect(Config{}, first, "sound")
				if _, err := c.tracker.route(t.Context(), false); err != nil {
					t.Fatal(err)
				}
				w.serve("sound")

				var out bytes.Buffer
				info, err := c.Backup(t.Context(), &out)
				if !errors.Is(err, want) || err == nil && info != (BackupInfo{Index: 7, Bytes: int64(out.Len())}) {
					t.Fatalf("got %+v, %v after %d bytes; want the error %v", info, err, out.Len(), want)
				}
			})
		})
	}
}
