package mtls

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/internal/pki/pkitest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func fromConfig(config *tls.Config) *Credentials {
	c := new(Credentials)
	return must(c, c.Update(config))
}

// wantOutcome requires err to contain words, or for "" to be nil.
func wantOutcome(t *testing.T, what string, err error, words string) {
	t.Helper()
	if (err == nil) != (words == "") || err != nil && !strings.Contains(err.Error(), words) {
		t.Errorf("%s: got %v, want %q", what, err, words)
	}
}

func rewrite(t *testing.T, path string, edit func(string) string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(edit(string(must(os.ReadFile(path))))), 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestFilesAreReadAsEditorsAndShellsLeaveThem(t *testing.T) {
	ca, second := pkitest.NewCA(t, "ca"), pkitest.NewCA(t, "second")
	leaf := ca.Issue("a", "peer")
	lines := func(with string) func(string) string {
		return func(s string) string { return strings.ReplaceAll(s, "\n", with) }
	}
	utf16 := func(order unicode.Endianness) func(string) string {
		return func(s string) string { return must(unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(s)) }
	}
	for name, edit := range map[string]func(string) string{
		"CRLF":               lines("\r\n"),
		"CR":                 lines("\r"),
		"one line":           lines(""),
		"spaces for breaks":  lines(" "),
		"escaped breaks":     func(s string) string { return `"` + lines(`\r\n`)(s) + `"` },
		"indented":           lines(" \n    "),
		"blank lines":        lines("\n\n"),
		"UTF-16":             utf16(unicode.LittleEndian),
		"UTF-16, big-endian": utf16(unicode.BigEndian),
		"BOM":                func(s string) string { return "\ufeff" + s },
		"a BOM on each part": func(s string) string { return strings.ReplaceAll(s, "-----BEGIN", "\ufeff-----BEGIN") },
		"text around":        func(s string) string { return "Bag Attributes\n  name: caf\xe9\n" + s + "# the end\n" },
		"no line ends after": func(s string) string { return strings.ReplaceAll(strings.TrimSpace(s), "-\n-", "--") },
		"another block":      func(s string) string { return "-----BEGIN EC PARAMETERS-----\nBggq\n-----END EC PARAMETERS-----\n" + s },
	} {
		dir := leaf.Write(t.TempDir(), second, ca)
		for _, file := range []string{caFile, certFile, keyFile} {
			rewrite(t, filepath.Join(dir, file), edit)
		}
		creds, err := Load(dir)
		if err != nil || !creds.Own().Certificate.Equal(leaf.Certificate) || !creds.config.Load().RootCAs.Equal(leaf.Config(second, ca).RootCAs) {
			t.Errorf("%s: the files were not read whole: %v", name, err)
		}
	}
}

func TestUnusableFilesAreRefusedByNameAndCause(t *testing.T) {
	ca := pkitest.NewCA(t, "ca")
	leaf := ca.Issue("a", "peer")
	_, otherKey, _ := ca.Encode()
	is := func(text string) func(string) string { return func(string) string { return text } }
	for _, test := range []struct {
		file string
		edit func(string) string
		want string
	}{
		{caFile, is(" \n"), "ca.crt: it is empty"},
		{caFile, is(string(pkitest.Bundle(pkitest.NewCA(t, "other")))), `signed by "ca", which is not among the trusted CAs`},
		{caFile, func(s string) string { return "# " + strings.ReplaceAll(s, "\n", "") }, "ca.crt: a PEM block"},
		{certFile, is(string(leaf.Certificate.Raw)), "it must be PEM, not DER"},
		{certFile, func(s string) string { return base64.StdEncoding.EncodeToString([]byte(s)) }, "base64 -d"},
		{certFile, is(string(otherKey)), `tls.crt: it holds a "PRIVATE KEY", and no certificate`},
		{certFile, func(s string) string { return s[:28] + s[93:] }, "tls.crt: certificate 1 is damaged"},
		{keyFile, is(string(pkitest.Bundle(leaf))), "no private key"},
		{keyFile, is(string(otherKey)), "tls.key is not the key of the first certificate"},
		{keyFile, func(s string) string { return strings.ReplaceAll(s, "PRIVATE", "ENCRYPTED PRIVATE") }, "passphrase"},
	} {
		dir := leaf.Write(t.TempDir(), ca)
		rewrite(t, filepath.Join(dir, test.file), test.edit)
		_, err := Load(dir)
		wantOutcome(t, test.file, err, test.want)
	}
	for want, edit := range map[string]func(*x509.Certificate){
		"expired at":                    pkitest.Expired,
		"is not valid until":            func(c *x509.Certificate) { c.NotBefore = time.Now().Add(time.Hour) },
		"exactly one of OU=quorate-":    func(c *x509.Certificate) { c.Subject.OrganizationalUnit = []string{"peer"} },
		`lacks the usage "server auth"`: func(c *x509.Certificate) { c.ExtKeyUsage = c.ExtKeyUsage[:1] },
		`lacks the usage "client auth"`: func(c *x509.Certificate) { c.ExtKeyUsage = c.ExtKeyUsage[1:] },
		"":                              func(c *x509.Certificate) { c.ExtKeyUsage = nil },
	} {
		_, err := Load(ca.Issue("a", "peer", edit).Write(t.TempDir(), ca))
		wantOutcome(t, "a certificate", err, want)
	}
	_, err := Load(t.TempDir())
	wantOutcome(t, "an empty directory", err, "ca.crt is missing")
}

func TestBundleCutAnywhereInsideABlockIsRefused(t *testing.T) {
	first, second := pkitest.NewCA(t, "first"), pkitest.NewCA(t, "second")
	whole, boundary := string(pkitest.Bundle(first, second)), len(pkitest.Bundle(first))
	for n := range len(whole) - 1 {
		if _, err := parseCertificates(whole[:n]); err == nil && n != boundary && n != boundary-1 {
			t.Fatalf("%d bytes of %d were taken for the whole", n, len(whole))
		}
	}
}

func FuzzParsePEM(f *testing.F) {
	f.Add(string(pkitest.Bundle(pkitest.NewCA(f, "ca"))))
	f.Add("\xff\xfe-\x00")
	f.Fuzz(func(t *testing.T, text string) {
		if blocks, err := parsePEM(text); (err == nil) == (len(blocks) == 0) {
			t.Fatalf("got %d blocks and %v", len(blocks), err)
		}
		_, _ = files{text, text, text}.parse()
	})
}

func TestChangedFilesAreLoadedOnlyOnceTheyStopChanging(t *testing.T) {
	bubble.Run(t, func(t *testing.T) {
		ca := pkitest.NewCA(t, "ca")
		dir := ca.Issue("first", "peer").Write(t.TempDir(), ca)
		creds := must(Load(dir))
		go creds.Watch(t.Context(), slog.New(slog.DiscardHandler))
		expect := func(name, warning string) {
			t.Helper()
			time.Sleep(pollEvery)
			synctest.Wait()
			if got := creds.Warning(); creds.Own().Name != name || !strings.Contains(got, warning) || warning == "" && got != "" {
				t.Fatalf("%v is in use with the warning %q; want %s and %q", creds.Own(), got, name, warning)
			}
		}
		synctest.Wait()
		ca.Issue("passing", "peer").Write(dir, ca)
		expect("first", "")
		ca.Issue("second", "peer").Write(dir, ca)
		expect("first", "")
		expect("second", "")

		ca.Issue("stale", "peer", pkitest.Expired).Write(dir, ca)
		expect("second", "")
		expect("second", "expired at")
		ca.Issue("demoted", "client").Write(dir, ca)
		expect("second", "expired at")
		expect("second", "has the role client")
		if err := os.Remove(filepath.Join(dir, keyFile)); err != nil {
			t.Fatal(err)
		}
		expect("second", "has the role client")
		expect("second", "tls.key is missing")

		soon := time.Now().Add(time.Minute).Truncate(time.Second)
		ca.Issue("brief", "peer", func(c *x509.Certificate) { c.NotAfter = soon }).Write(dir, ca)
		expect("second", "tls.key is missing")
		if expect("brief", "expires at"); !creds.Own().Expiry.Equal(soon) {
			t.Fatalf("the expiry is %v, want %v", creds.Own().Expiry, soon)
		}
	})
}

// dial makes creds call a server on loopback, which makes its handshake with serve.
func dial(t *testing.T, creds *Credentials, serve func(net.Conn)) (net.Conn, error) {
	listener, done := must(net.Listen("tcp", "127.0.0.1:0")), make(chan struct{})
	defer listener.Close()
	socket := must(net.Dial("tcp", listener.Addr().String()))
	accepted := must(listener.Accept())
	go func() {
		defer close(done)
		defer accepted.Close()
		serve(accepted)
	}()
	t.Cleanup(func() { _ = socket.Close(); <-done })
	conn, _, err := creds.Handshake(t.Context(), socket, ServerSide, "moved.test")
	return conn, err
}

func echoAs(config *tls.Config) func(net.Conn) {
	return func(socket net.Conn) {
		conn := tls.Server(socket, config)
		_, _ = io.Copy(conn, conn)
	}
}

func TestOnlyAPeerOfATrustedCAIsTakenForAServer(t *testing.T) {
	ca := pkitest.NewCA(t, "ca")
	config := ca.Issue("me", "client").Config(ca)
	config.InsecureSkipVerify = true // It must have no effect.
	for want, server := range map[string]pkitest.Pair{
		"":                      ca.Issue("s", "peer", func(c *x509.Certificate) { c.DNSNames = []string{"elsewhere.test"} }),
		"has the role client":   ca.Issue("s", "client"),
		"has the role operator": ca.Issue("s", "operator"),
		"has 0 roles":           ca.Issue("s", "server"),
		"expired at":            ca.Issue("s", "peer", pkitest.Expired),
		"not among the trusted": pkitest.NewCA(t, "ca").Issue("s", "peer"),
	} {
		_, err := dial(t, fromConfig(config), echoAs(server.Config()))
		wantOutcome(t, "dial", err, want)
	}
}

func TestServerWhoseCAIsDroppedIsSentNothingMore(t *testing.T) {
	old, next := pkitest.NewCA(t, "old"), pkitest.NewCA(t, "new")
	own := next.Issue("me", "peer")
	creds := fromConfig(own.Config(old, next))
	conn := must(dial(t, creds, echoAs(old.Issue("s", "peer").Config())))
	wantOutcome(t, "update", creds.Update(own.Config(next, old)), "")
	_, err := conn.Write([]byte("still trusted"))
	wantOutcome(t, "write", err, "")
	wantOutcome(t, "update", creds.Update(own.Config(next)), "")
	_, err = conn.Write([]byte("secret"))
	wantOutcome(t, "write", err, "no longer trusted")
}

func TestOwnConfigurationKeepsItsCallbacksAndServerName(t *testing.T) {
	root := pkitest.NewCA(t, "root")
	issuer := root.Issue("issuer", "", func(c *x509.Certificate) { c.IsCA, c.KeyUsage = true, x509.KeyUsageCertSign })
	pair := issuer.Issue("", "peer", func(c *x509.Certificate) {
		c.DNSNames, c.URIs = []string{"app.test"}, []*url.URL{{Scheme: "spiffe", Host: "example.org", Path: "/app"}}
	}).Config().Certificates[0]
	pair.Certificate = append(pair.Certificate, issuer.Certificate.Raw)
	for want, edit := range map[string]func(*tls.Config){
		"":                  func(c *tls.Config) { c.ServerName = "app.test" },
		"not other.test":    func(c *tls.Config) { c.ServerName = "other.test" },
		"needs both":        func(c *tls.Config) { c.GetClientCertificate = nil },
		"a chain of 3":      func(c *tls.Config) { c.VerifyConnection = refuseWithChain },
		"2 were sent to us": func(c *tls.Config) { c.VerifyPeerCertificate = refuseWithCount }, //nolint:gosec // Credentials resume no session.
	} {
		config := &tls.Config{
			ClientCAs:            root.Config(root).RootCAs,
			GetCertificate:       func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return &pair, nil },
			GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil },
		}
		server, callers := fromConfig(config), make(chan Identity, 1)
		edit(config)
		_, err := dial(t, fromConfig(config), func(socket net.Conn) {
			_, caller, _ := server.Handshake(context.WithoutCancel(t.Context()), socket, ClientSide, "")
			callers <- caller
		})
		if wantOutcome(t, "dial", err, want); err != nil {
			continue
		}
		if caller := <-callers; caller.Name != "spiffe://example.org/app" || caller.Role != Peer || server.Own().Expiry.IsZero() {
			t.Errorf("the caller is %v, and the expiry %v", caller, server.Own().Expiry)
		}
	}
	err := new(Credentials).Update(&tls.Config{Certificates: []tls.Certificate{pair}})
	_, empty := dial(t, new(Credentials), func(net.Conn) {})
	wantOutcome(t, "with the zero value", empty, "auth.Load")
	wantOutcome(t, "with the system's roots", err, "trusts no CA")
}

func refuseWithChain(s tls.ConnectionState) error {
	return fmt.Errorf("a chain of %d", len(s.VerifiedChains[0]))
}

func refuseWithCount(raw [][]byte, _ [][]*x509.Certificate) error {
	return fmt.Errorf("%d were sent to us", len(raw))
}
