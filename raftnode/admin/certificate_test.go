package admin_test

import (
	"crypto/tls"
	"crypto/x509"
	"testing"
	"time"

	"github.com/quorate/quorate/internal/pki"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/admin"
	"github.com/quorate/quorate/transport/auth"
)

// nearlyExpiredCredentials returns a peer's credentials, with a day left.
func nearlyExpiredCredentials(t *testing.T) (credentials *auth.Credentials, expiry time.Time) {
	expiry = time.Now().Add(24 * time.Hour).Truncate(time.Second)
	ca, err := pki.NewCA("ca", expiry.Add(time.Hour))
	must(t, err)
	template := pki.Leaf("a", "quorate-peer", true, expiry)
	template.NotBefore = expiry.AddDate(-1, 0, 0)
	leaf, err := ca.Sign(template)
	must(t, err)
	roots := x509.NewCertPool()
	roots.AddCert(ca.Certificate)
	credentials, err = auth.FromConfig(&tls.Config{
		RootCAs: roots, Certificates: []tls.Certificate{{Certificate: [][]byte{leaf.Certificate.Raw}, PrivateKey: leaf.Key}},
	})
	must(t, err)
	return credentials, expiry
}

// startWithCertificate starts a cluster of one, whose certificate is near its end.
func startWithCertificate(t *testing.T, mixed bool) (*raftnode.Node, time.Time) {
	credentials, expiry := nearlyExpiredCredentials(t)
	node, err := raftnode.Start(t.Context(), raftnode.Config{Name: "a", Dir: t.TempDir(), Listen: "127.0.0.1:0", TLS: credentials, MixedTLS: mixed})
	must(t, err)
	t.Cleanup(func() { must(t, node.Close()) })
	return node, expiry
}

func TestACertificateNearItsEndShowsEverywhere(t *testing.T) {
	t.Parallel()
	node, expiry := startWithCertificate(t, false)
	reports(t, node, map[string]float64{"certificate_expiry_timestamp_seconds": float64(expiry.Unix())})
	h := onThisHost.of(admin.NewHandler(node))
	answers(t, h, "/status", 200, `"certificate_expiry":"`+expiry.UTC().Format(time.RFC3339), `"warning":"the certificate expires at`)
	answers(t, h, "/", 200, "the certificate expires at", "valid until "+expiry.UTC().Format(time.DateOnly))
}
