package auth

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

// files is what a directory's three files held at one reading.
type files struct{ ca, cert, key string }

// parse returns the files as a configuration. An error starts with a file's name.
func (f files) parse() (*tls.Config, error) {
	authorities, err := parseCertificates(f.ca)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", caFile, err)
	}
	chain, err := parseCertificates(f.cert)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", certFile, err)
	}
	key, err := findKey(f.key)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", keyFile, err)
	}
	pair, err := tls.X509KeyPair(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: chain[0].Raw}), pem.EncodeToMemory(key))
	if err != nil {
		return nil, fmt.Errorf("%s is not the key of the first certificate in %s: %w", keyFile, certFile, err)
	}
	for _, intermediate := range chain[1:] {
		pair.Certificate = append(pair.Certificate, intermediate.Raw)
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

func findKey(text string) (*pem.Block, error) {
	blocks, err := parsePEM(text)
	if err != nil {
		return nil, err
	}
	for _, block := range blocks {
		if block.Type == "ENCRYPTED PRIVATE KEY" || strings.Contains(block.Headers["Proc-Type"], "ENCRYPTED") {
			return nil, errors.New("the key has a passphrase; take it off with: openssl pkey -in FILE")
		}
		if strings.HasSuffix(block.Type, "PRIVATE KEY") {
			return block, nil
		}
	}
	return nil, fmt.Errorf("it holds a %.40q, and no private key", blocks[0].Type)
}

// parsePEM returns at least one block. It forgives what editors and shells do to
// text. Unlike [pem.Decode] it passes over no damaged block: half of a bundle of
// CAs must not be taken for the whole.
func parsePEM(text string) ([]*pem.Block, error) {
	const begin = "-----BEGIN"
	rest := pki.Tidy(text)
	begun, ended := bytes.Count(rest, []byte(begin)), bytes.Count(rest, []byte("-----END"))
	var blocks []*pem.Block
	for {
		var block *pem.Block
		if block, rest = pem.Decode(rest); block == nil {
			break
		}
		blocks = append(blocks, block)
	}
	lastLine := string(rest[bytes.LastIndexByte(rest, '\n')+1:])
	switch {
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
