package auth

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
	"time"

	"github.com/quorate/quorate/internal/wiring"
)

const pollEvery = time.Second

// directory is where credentials are read from.
type directory struct {
	path string
	// fault says why what is on disk is not in use, if it is not.
	fault atomic.Pointer[string]

	mu sync.Mutex // Guards what follows.
	// seen is the latest reading, and since when it was first made.
	inUse, seen files
	since       time.Time
}

// Load returns the credentials in a directory: the trusted CAs in ca.crt, the
// certificate and any intermediates in tls.crt, and its key in tls.key, all PEM.
// That is how cert-manager and "quorate certs" write them.
//
// A node or client that has the credentials takes up a change of the files within
// about two seconds. If they are then unfit for use, it keeps what it had and
// logs a warning.
func Load(dir string) (*Credentials, error) {
	path, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	c := &Credentials{directory: &directory{path: path}}
	found, err := readFiles(path)
	if err == nil {
		err = c.adopt(found)
	}
	if err != nil {
		return nil, fmt.Errorf("certificates in %s: %w", dir, err)
	}
	return c, nil
}

func readFiles(dir string) (files, error) {
	var texts [3]string
	for i, name := range []string{caFile, certFile, keyFile} {
		data, err := os.ReadFile(filepath.Join(dir, name))
		if errors.Is(err, fs.ErrNotExist) {
			return files{}, fmt.Errorf("%s is missing; the directory needs %s, %s and %s", name, caFile, certFile, keyFile)
		} else if err != nil {
			return files{}, err
		}
		texts[i] = string(data)
	}
	return files{texts[0], texts[1], texts[2]}, nil
}

func (c *Credentials) adopt(found files) error {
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

// reload takes up a change once it has stood still for a while. Files are not
// written together, and a bundle that is cut between two CAs looks whole.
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
		err = c.adopt(found)
	}
	if err != nil {
		d.fault.Store(new(fmt.Sprintf("%s: %v", d.path, err)))
	} else {
		d.fault.Store(nil)
	}
}

// Watch is for packages raftnode and client. It follows the files until ctx ends,
// and logs each change and each new [Credentials.Warning]. For nil credentials it
// returns at once.
func (c *Credentials) Watch(ctx context.Context, log *slog.Logger, _ wiring.Pass) {
	if c == nil {
		return
	}
	ticker := time.NewTicker(pollEvery)
	defer ticker.Stop()
	for config, warned := c.config.Load(), ""; ; {
		if c.directory != nil {
			c.reload()
		}
		if latest := c.config.Load(); latest != config {
			config = latest
			log.Info("new certificates are in use", "expiry", date(c.Expiry()))
		}
		if warning := c.Warning(); warning != warned {
			if warned = warning; warning != "" {
				log.Warn("the certificates need attention", "reason", warning)
			}
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}
