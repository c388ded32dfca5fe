// Package pki is a small certificate authority, for "quorate certs" and for tests, and reads
// PEM files that editors or copying have altered.
package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"time"
)

// backdate is how far in the past a new certificate's validity starts, so that it works on a
// machine whose clock is behind.
const backdate = time.Hour

// Pair is a certificate and its key.
type Pair struct {
	Certificate *x509.Certificate
	Key         crypto.Signer
}

// NewCA returns a self-signed CA.
func NewCA(name string, expiry time.Time) (Pair, error) {
	return Pair{}.Sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotAfter: expiry,
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	})
}

// Leaf returns the template of a certificate for a name in an organizational unit.
func Leaf(name, unit string, serves bool, expiry time.Time) *x509.Certificate {
	leaf := &x509.Certificate{
		Subject: pkix.Name{CommonName: name, OrganizationalUnit: []string{unit}}, NotAfter: expiry,
		BasicConstraintsValid: true, KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	if serves {
		leaf.ExtKeyUsage = append(leaf.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
	}
	return leaf
}

// Sign generates a key, and returns it with a certificate that p signs. If p is zero, the
// certificate is self-signed.
func (p Pair) Sign(template *x509.Certificate) (Pair, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return Pair{}, err
	}
	if template.NotBefore.IsZero() {
		template.NotBefore = time.Now().Add(-backdate)
	}
	if p.Key == nil {
		p = Pair{template, key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, p.Certificate, key.Public(), p.Key)
	if err != nil {
		return Pair{}, err
	}
	certificate, err := x509.ParseCertificate(der)
	return Pair{certificate, key}, err
}

// Encode returns the pair as PEM.
func (p Pair) Encode() (certificate, key []byte, err error) {
	der, err := x509.MarshalPKCS8PrivateKey(p.Key)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: p.Certificate.Raw}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), err
}

// Decode is the inverse of [Pair.Encode].
func Decode(certificate, key []byte) (Pair, error) {
	pair, err := tls.X509KeyPair(Tidy(string(certificate)), Tidy(string(key)))
	if err != nil {
		return Pair{}, err
	}
	signer, ok := pair.PrivateKey.(crypto.Signer)
	if !ok {
		return Pair{}, errors.New("the key cannot sign")
	}
	leaf, err := x509.ParseCertificate(pair.Certificate[0])
	return Pair{leaf, signer}, err
}
