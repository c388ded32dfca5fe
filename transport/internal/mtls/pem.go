package mtls

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"

	"github.com/quorate/quorate/internal/pki"
)

const (
	caFile   = "ca.crt"
	certFile = "tls.crt"
	keyFile  = "tls.key"
)

// files is the content of a directory's three files.
type files struct{ ca, cert, key string }

// parse returns the files as a configuration. An error starts with a file's name.
func (f files) parse() (*tls.Config, error) {
	authorities, err := parseCertificates(f.ca)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", caFile, err)
	}
	if _, err := parseCertificates(f.cert); err != nil {
		return nil, fmt.Errorf("%s: %w", certFile, err)
	}
	if err := checkKey(f.key); err != nil {
		return nil, fmt.Errorf("%s: %w", keyFile, err)
	}
	pair, err := tls.X509KeyPair(pki.Tidy(f.cert), pki.Tidy(f.key))
	if err != nil {
		return nil, fmt.Errorf("%s is not the key of the first certificate in %s: %w", keyFile, certFile, err)
	}
	return &tls.Config{Certificates: []tls.Certificate{pair}, RootCAs: poolOf(authorities)}, nil
}

func poolOf(certificates []*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, c := range certificates {
		pool.AddCert(c)
	}
	return pool
}

func parseCertificates(text string) ([]*x509.Certificate, error) {
	blocks, err := parsePEM(text)
	if err != nil {
		return nil, err
	}
	var certificates []*x509.Certificate
	for _, block := range blocks {
		if block.Type != "CERTIFICATE" {
			continue
		}
		c, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("certificate %d is damaged: %w", len(certificates)+1, err)
		}
		certificates = append(certificates, c)
	}
	if len(certificates) == 0 {
		return nil, fmt.Errorf("it holds a %.40q, and no certificate", blocks[0].Type)
	}
	return certificates, nil
}

var errPassphrase = errors.New("the key has a passphrase; remove it with: openssl pkey -in FILE")

// checkKey explains why text holds no usable private key, if it does not.
func checkKey(text string) error {
	blocks, err := parsePEM(text)
	if err != nil {
		return err
	}
	for _, block := range blocks {
		if block.Type == "ENCRYPTED PRIVATE KEY" || strings.Contains(block.Headers["Proc-Type"], "ENCRYPTED") {
			return errPassphrase
		}
		if strings.HasSuffix(block.Type, "PRIVATE KEY") {
			return nil
		}
	}
	return fmt.Errorf("it holds a %.40q, and no private key", blocks[0].Type)
}

// parsePEM returns at least one block. It tolerates the line endings, encodings and indentation
// that editors and shells introduce. Unlike [pem.Decode], it fails on a damaged block and does not
// skip it, so that a truncated CA bundle is not mistaken for a complete one.
func parsePEM(text string) ([]*pem.Block, error) {
	const begin = "-----BEGIN"
	rest := pki.Tidy(text)
	begun, ended := bytes.Count(rest, []byte(begin)), bytes.Count(rest, []byte("-----END"))
	var blocks []*pem.Block
	block, rest := pem.Decode(rest)
	for ; block != nil; block, rest = pem.Decode(rest) {
		blocks = append(blocks, block)
	}
	lastLine := string(rest[bytes.LastIndexByte(rest, '\n')+1:])
	switch {
	case len(blocks) < begun && strings.Contains(text, "4,ENCRYPTED"): // Its headers have lost their line breaks.
		return nil, errPassphrase
	case len(blocks) < max(begun, ended), lastLine != "" && strings.HasPrefix(begin, lastLine):
		return nil, errors.New("a PEM block is cut short or damaged; the file may be half written")
	case len(blocks) > 0:
		return blocks, nil
	case len(rest) == 0:
		return nil, errors.New("it is empty")
	case bytes.HasPrefix(rest, []byte("LS0tLS1CRUdJTi")): // "-----BEGIN", as a Kubernetes Secret shows it.
		return nil, errors.New("it is PEM inside base64; decode it with: base64 -d")
	}
	return nil, errors.New(`it has no "-----BEGIN" line; it must be PEM, not DER or PKCS #12`)
}
