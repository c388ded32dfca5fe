package main

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"time"

	"github.com/quorate/quorate/transport/auth"
)

// secureSubject is the subject with mutual TLS. It is no peer: no target is
// judged against it.
const secureSubject = subject + "-tls"

// secureSystem makes its certificates now, so that no measurement includes that. They are of
// the kind that "quorate certs" writes: P-256, signed by a CA.
func secureSystem() (system, error) {
	ca, err := sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: "benchmark CA"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}, nil)
	if err != nil {
		return system{}, err
	}
	peer, err := sign(&x509.Certificate{Subject: pkix.Name{CommonName: "node", OrganizationalUnit: []string{auth.Peer.Unit()}}}, &ca)
	if err != nil {
		return system{}, err
	}
	roots := x509.NewCertPool()
	roots.AddCert(ca.Leaf)
	creds, err := auth.FromConfig(&tls.Config{Certificates: []tls.Certificate{peer}, RootCAs: roots})
	return system{name: secureSubject, open: func(s site) cluster { return &quorateCluster{site: s, tls: creds} }}, err
}

// sign makes a key and its certificate. With no issuer, that signs itself.
func sign(template *x509.Certificate, issuer *tls.Certificate) (tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, err
	}
	if issuer == nil {
		issuer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	template.NotAfter = time.Now().AddDate(1, 0, 0)
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.Leaf, key.Public(), issuer.PrivateKey)
	if err != nil {
		return tls.Certificate{}, err
	}
	leaf, err := x509.ParseCertificate(der)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, err
}
