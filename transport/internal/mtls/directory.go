package mtls

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/quorate/quorate/internal/pathname"
	"github.com/quorate/quorate/internal/rsm"
)

const pollEvery = time.Second

// directory is where credentials are read from.
type directory struct {
	path string
	// problem says why the files on disk are not in use. It is nil if they are.
	problem atomic.Pointer[string]

	mu sync.Mutex // Protects the fields below.
	// inUse is the content that was last loaded. seen is the content that was last read, and since
	// is when it first appeared.
	inUse, seen files
	since       time.Time
}

// Load implements auth.Load.
func Load(dir string) (*Credentials, error) {
	path, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	c := &Credentials{directory: &directory{path: path}}
	found, err := readFiles(path)
	if err == nil {
		err = c.use(found)
	} else if mistyped := pathname.Check(dir); mistyped != nil {
		err = mistyped
	}
	if err != nil {
		return nil, fmt.Errorf("certificates in %s: %w", dir, err)
	}
	return c, nil
}

func readFiles(dir string) (files, error) {
	var texts [3]string
	for i, name := range []string{caFile, certFile, keyFile} {
		path := filepath.Join(dir, name)
		data, err := os.ReadFile(path)
		if errors.Is(err, syscall.ENOTDIR) {
			err = fmt.Errorf("it is not a directory; name the one that has %s, %s and %s", caFile, certFile, keyFile)
		} else if errors.Is(err, fs.ErrNotExist) {
			err = fmt.Errorf("%s is missing; the directory needs %s, %s and %s", name, caFile, certFile, keyFile)
		}
		if err != nil {
			return files{}, pathname.Explain(path, err)
		}
		texts[i] = string(data)
	}
	return files{texts[0], texts[1], texts[2]}, nil
}

func (c *Credentials) use(found files) error {
	config, err := found.parse()
	if err != nil {
		return err
	}
	if err := c.Update(config); err != nil {
		return fmt.Errorf("%s: %w", certFile, err)
	}
	c.directory.inUse = found
	return nil
}

// reload loads changed files once two consecutive polls have read the same content. It waits
// because the three files are not written atomically, and because a half-written bundle that ends
// between two CAs looks complete.
func (c *Credentials) reload() {
	d := c.directory
	d.mu.Lock()
	defer d.mu.Unlock()
	found, err := readFiles(d.path)
	if found != d.seen {
		d.seen, d.since = found, time.Now()
	}
	if found != d.inUse && time.Since(d.since) < pollEvery/2 {
		return
	}
	if err == nil && found != d.inUse {
		err = c.use(found)
	}
	if err != nil {
		d.problem.Store(new(fmt.Sprintf("%s: %v", d.path, err)))
	} else {
		d.problem.Store(nil)
	}
}

// Watch polls the files until ctx ends, and logs each change of certificates and each new
// [Credentials.Warning]. For nil credentials it returns at once.
func (c *Credentials) Watch(ctx context.Context, log *slog.Logger) {
	if c == nil {
		return
	}
	for config, warned := c.config.Load(), ""; ; {
		if c.directory != nil {
			c.reload()
		}
		if latest := c.config.Load(); latest != config {
			config = latest
			log.Info("new certificates are in use", "expiry", date(c.Own().Expiry))
		}
		if warning := c.Warning(); warning != warned {
			if warned = warning; warning != "" {
				log.Warn("the certificates need attention", "reason", warning)
			}
		}
		if !rsm.Sleep(ctx, pollEvery) {
			return
		}
	}
}
