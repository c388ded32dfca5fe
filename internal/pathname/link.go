package pathname

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// Explain is for an operation on path that has failed with err. If path is, or leads through, a
// symbolic link whose target is missing, it returns an error that says so. The system's own would
// be "file exists" or "no such file". Otherwise it returns err.
func Explain(path string, err error) error {
	if err == nil {
		return nil
	}
	for link := filepath.Clean(path); link != filepath.Dir(link); link = filepath.Dir(link) {
		if target, notLink := os.Readlink(link); notLink == nil {
			if _, missing := os.Stat(link); errors.Is(missing, fs.ErrNotExist) {
				return fmt.Errorf("%q is a symbolic link to %q, which does not exist; mount or create that, or correct the link", link, target)
			} else if errors.Is(missing, syscall.ELOOP) {
				return fmt.Errorf("%q is a symbolic link to %q, which leads into a loop of links; correct the link", link, target)
			}
		}
	}
	return err
}
