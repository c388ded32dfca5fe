// Package pkitest makes certificates for tests.
package pkitest

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/quorate/quorate/internal/pki"
)

// Life is how long a certificate from [Pair.Issue] is valid by default. A CA is valid for ten times
// as long.
const Life = 24 * time.Hour

// Pair is a certificate and its key. Its methods fail the test on an error.
type Pair struct {
	pki.Pair
	t testing.TB
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// NewCA returns a self-signed CA.
func NewCA(t testing.TB, name string) Pair {
	t.Helper()
	ca, err := pki.NewCA(name, time.Now().Add(10*Life))
	check(t, err)
	return Pair{ca, t}
}

// Issue returns a certificate with a role. Whatever the role, its usages allow
// both calling and serving.
func (p Pair) Issue(name, role string, edits ...func(*x509.Certificate)) Pair {
	p.t.Helper()
	template := pki.Leaf(name, "quorate-"+role, true, time.Now().Add(Life))
	for _, edit := range edits {
		edit(template)
	}
	leaf, err := p.Sign(template)
	check(p.t, err)
	return Pair{leaf, p.t}
}

// Expired makes a certificate's template expire a minute ago. Pass it to [Pair.Issue].
func Expired(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Minute) }

// Config returns a configuration that presents p and trusts the given CAs.
func (p Pair) Config(trusted ...Pair) *tls.Config {
	pool := x509.NewCertPool()
	for _, ca := range trusted {
		pool.AddCert(ca.Certificate)
	}
	return &tls.Config{RootCAs: pool, Certificates: []tls.Certificate{{Certificate: [][]byte{p.Certificate.Raw}, PrivateKey: p.Key}}}
}

// Bundle returns certificates as PEM.
func Bundle(pairs ...Pair) (bundle []byte) {
	for _, p := range pairs {
		bundle = append(bundle, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: p.Certificate.Raw})...)
	}
	return bundle
}

// Write puts p and the trusted CAs in a directory, and returns the directory.
func (p Pair) Write(dir string, trusted ...Pair) string {
	p.t.Helper()
	certificate, key, err := p.Encode()
	check(p.t, err)
	for name, data := range map[string][]byte{"ca.crt": Bundle(trusted...), "tls.crt": certificate, "tls.key": key} {
		check(p.t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}
	return dir
}
