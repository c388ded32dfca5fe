package offline

import (
	"bytes"
	"cmp"
	"context"
	"io"

	"github.com/quorate/quorate/internal/archive"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/storage"
)

// ScanMachine visits the keys of the user's machine in a backup that start with prefix, in order,
// until visit returns false. The slices are valid only during the call. Unless visit ends the scan,
// a nil error means that the whole backup has been verified.
func ScanMachine(ctx context.Context, backup io.Reader, prefix string, visit func(key, value []byte) bool) error {
	snapshot, err := archive.NewReader(backup)
	if err != nil {
		return err
	}
	_, records, err := storage.ReadSnapshot(snapshot)
	if err == nil {
		wanted := rsm.StoredKey(rsm.Machine, []byte(prefix))
		err = records(func(key, value []byte) bool {
			return ctx.Err() == nil && (!bytes.HasPrefix(key, wanted) || visit(key[1:], value))
		})
	}
	if err != nil {
		err = snapshot.Blame(err)
	}
	return cmp.Or(err, context.Cause(ctx))
}
