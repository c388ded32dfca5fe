package main

import (
	"cmp"
	"crypto/rand"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/rogpeppe/go-internal/lockedfile"
	"github.com/spf13/cobra"

	"github.com/quorate/quorate/internal/pathname"
	"github.com/quorate/quorate/internal/pki"
	"github.com/quorate/quorate/transport/auth"
)

const (
	caDays = 3650
	// maxHolderBytes is X.509's bound on a common name.
	maxHolderBytes = 64
)

var certificateRoles = []auth.Role{auth.Peer, auth.Operator, auth.Client}

// credentials loads the certificates in the --certs directory. It returns nil without that
// flag.
func (a *app) credentials() (*auth.Credentials, error) {
	if a.certs == "" {
		return nil, nil
	}
	if !exists(filepath.Join(a.certs, "tls.crt")) && exists(filepath.Join(a.certs, "ca.key")) {
		return nil, usagef("--certs %s is the CA's own directory; name a folder in it, such as %s", a.certs, filepath.Join(a.certs, "operator"))
	}
	return auth.Load(a.certs)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// certsRequest holds the flags of "quorate certs".
type certsRequest struct {
	dir, name string
	role      auth.Role
	days      uint16
	renew     bool
	hosts     list
}

func (a *app) certsCommand() *cobra.Command {
	var o certsRequest
	cmd := &cobra.Command{
		Use:   "certs --dir DIR",
		Short: "Make a CA, and certificates for mutual TLS",
		Long: `Write a CA to DIR, and the folders DIR/peer, DIR/operator and DIR/client, each usable
with --certs. With --role and --name, write the one folder DIR/NAME instead.

What is there already is kept, so it is safe to repeat. Servers need only their
folder: keep DIR/ca.key away from them. A node's data directory is refused as DIR.

--renew never makes a CA, and refuses a folder whose ca.crt does not trust DIR's CA.`,
		Example: `  quorate certs --dir certs
  quorate serve --dir data --certs certs/peer
  quorate members --certs certs/operator

  # A certificate that puts Alice's name on her operations.
  quorate certs --dir certs --role operator --name alice

  # A server's certificate for etcd's clients, which verify host names.
  quorate certs --dir certs --role peer --name a --host a.example.com,10.0.0.7`,
		Args: takes(0, 0),
		RunE: func(*cobra.Command, []string) error {
			var badHost error
			o.hosts, badHost = parseHosts(o.hosts)
			if err := cmp.Or(badHost, o.check()); err != nil {
				return usageError{err}
			}
			r, err := o.fill()
			return a.printResult(r, err)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&o.dir, "dir", "", "keep the CA and the folders in `DIR` (required; not taken from QUORATE_DIR)")
	_ = flags.SetAnnotation("dir", noVariable, []string{"a node's data directory, where the CA's key must not go"})
	flags.Var(parsed[auth.Role]{&o.role, parseCertificateRole}, "role", "write only a certificate of this `ROLE`: peer, operator or client")
	flags.StringVar(&o.name, "name", "", "with --role, the holder's `NAME` (default: the role)")
	flags.Uint16Var(&o.days, "days", 365, "a certificate lasts `N` days; the CA lasts ten years")
	flags.BoolVar(&o.renew, "renew", false, "replace every folder's certificate, or with --role the one, keeping the CA")
	flags.Var(&o.hosts, "host", "make the peer's certificate valid for these names and IP addresses, as `HOST,...` (default: those that it has)")
	commandLineOnly(flags, "host")
	return cmd
}

func parseCertificateRole(text string) (auth.Role, error) {
	if role := auth.Role(strings.ToLower(strings.TrimSpace(text))); slices.Contains(certificateRoles, role) {
		return role, nil
	}
	return "", errors.New("the roles are peer, operator and client")
}

func (o certsRequest) check() error {
	_, noIdentity := os.Stat(filepath.Join(o.dir, "IDENTITY"))
	switch {
	case strings.TrimSpace(o.dir) == "":
		return errors.New("--dir is required")
	case noIdentity == nil:
		return fmt.Errorf("--dir %q is a node's data directory, where the CA's key must not go; choose another", o.dir)
	case o.days == 0:
		return errors.New("--days must be at least 1")
	case len(o.hosts) > 0 && o.role != "" && o.role != auth.Peer:
		return errors.New("--host is only for the role peer; nobody verifies a caller's host")
	case o.name == "":
	case o.role == "":
		return errors.New("--name needs --role: peer, operator or client")
	case len(o.name) > maxHolderBytes || o.name != literal(o.name) || strings.ContainsAny(o.name, `/\`) || o.name[0] == '.':
		return fmt.Errorf("--name %.80q must be usable as a folder's name: up to %d bytes of text, with no slash and no dot in front", o.name, maxHolderBytes)
	}
	return nil
}

// lock waits until no other run of the command is working in the directory. Otherwise two
// runs could both find no CA and each create one. One CA would overwrite the other, whose
// certificates would then be useless.
func (o certsRequest) lock() (unlock func(), err error) {
	if !o.renew {
		if err := os.MkdirAll(o.dir, 0o750); err != nil {
			return nil, pathname.Explain(o.dir, err)
		}
	}
	unlock, err = lockedfile.MutexAt(filepath.Join(o.dir, ".lock")).Lock()
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS) {
		return func() {}, nil // The directory is not writable, so no run can create a CA in it.
	}
	return unlock, err
}

func (o certsRequest) fill() (certsReport, error) {
	unlock, err := o.lock()
	if err != nil {
		return certsReport{}, err
	}
	defer unlock()
	ca, found, err := o.authority()
	if err != nil {
		return certsReport{}, err
	}
	holders, err := o.holders()
	if err != nil {
		return certsReport{}, err
	}
	if len(o.hosts) > 0 && !slices.ContainsFunc(holders, o.getsHosts) {
		return certsReport{}, fmt.Errorf("%s has no folder \"peer\"; say which is to get --host, with --role peer and --name", o.dir)
	}
	r := certsReport{CA: found}
	for _, h := range holders {
		issued, err := o.issue(ca, h)
		if err != nil {
			return certsReport{}, err
		}
		r.Certificates = append(r.Certificates, issued)
	}
	return r, nil
}

// holder says whom a certificate is issued to, and in which folder it is written.
type holder struct {
	folder, name string
	role         auth.Role
}

// holders returns the certificates to issue, one for each folder. With --renew and no --role that
// is every existing folder, because a certificate that was skipped would expire.
func (o certsRequest) holders() (holders []holder, _ error) {
	if o.role != "" {
		name := cmp.Or(o.name, string(o.role))
		return []holder{{name, name, o.role}}, nil
	}
	if !o.renew {
		return each(certificateRoles, func(role auth.Role) holder { return holder{string(role), string(role), role} }), nil
	}
	entries, err := os.ReadDir(o.dir)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		dir := filepath.Join(o.dir, entry.Name())
		if _, err := os.Stat(filepath.Join(dir, "tls.crt")); errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
			continue
		}
		h, err := holderOf(dir)
		if err != nil {
			return nil, fmt.Errorf("the certificate in %s: %w; replace it with --renew, --role and --name", dir, err)
		}
		holders = append(holders, h)
	}
	if len(holders) == 0 {
		return nil, fmt.Errorf("%s has no folder with a certificate to renew", o.dir)
	}
	return holders, nil
}

// getsHosts reports whether --host applies to a holder. Without --role it leaves other peers' folders as they
// are, since each may be for one server.
func (o certsRequest) getsHosts(h holder) bool {
	return len(o.hosts) > 0 && h.role == auth.Peer && (o.role != "" || h.folder == string(auth.Peer))
}

// holderOf returns the subject of the certificate in dir, even if it has expired.
func holderOf(dir string) (holder, error) {
	pair, err := readPair(filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key"))
	if err != nil {
		return holder{}, err
	}
	subject := pair.Certificate.Subject
	for _, role := range certificateRoles {
		if subject.CommonName != "" && slices.Equal(subject.OrganizationalUnit, []string{role.Unit()}) {
			return holder{filepath.Base(dir), subject.CommonName, role}, nil
		}
	}
	return holder{}, errors.New("this command did not write it")
}

// authority returns the directory's CA, making it if there is none.
func (o certsRequest) authority() (ca pki.Pair, r certificateReport, err error) {
	certPath, keyPath := filepath.Join(o.dir, "ca.crt"), filepath.Join(o.dir, "ca.key")
	fresh := !exists(certPath) && !exists(keyPath)
	if fresh && o.renew {
		return ca, r, pathname.Explain(o.dir, fmt.Errorf("%s has no ca.crt and ca.key to renew with; put them back, or leave out --renew to make a CA", o.dir))
	}
	if fresh {
		// The random suffix lets an error message distinguish an old CA from its replacement.
		if ca, err = pki.NewCA("quorate CA "+rand.Text()[:6], time.Now().AddDate(0, 0, caDays)); err == nil {
			err = writePair(ca, certPath, keyPath)
		}
	} else {
		ca, err = readPair(certPath, keyPath)
	}
	if err == nil && (!ca.Certificate.IsCA || time.Now().After(ca.Certificate.NotAfter)) {
		err = errors.New("ca.crt has expired, or is not a CA's; use a new directory")
	}
	if err != nil {
		return ca, r, fmt.Errorf("the CA in %s: %w", o.dir, err)
	}
	return ca, certificateReport{o.dir, ca.Certificate.Subject.CommonName, "ca", ca.Certificate.NotAfter, fresh, hostsOf(ca.Certificate)}, nil
}

// issue writes a holder's certificate and key. It keeps an existing certificate unless
// --renew is given.
func (o certsRequest) issue(ca pki.Pair, h holder) (certificateReport, error) {
	dir, role := filepath.Join(o.dir, h.folder), h.role
	certPath, keyPath, trustPath := filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key"), filepath.Join(dir, "ca.crt")
	write := o.renew || !exists(certPath)
	hosts := hostsInFile(certPath)
	if o.getsHosts(h) {
		if !write && !slices.Equal(hosts, o.hosts) {
			return certificateReport{}, fmt.Errorf("%s has a certificate whose hosts are %q; --renew replaces it", dir, hosts)
		}
		hosts = o.hosts
	}
	if write {
		leaf, err := ca.Sign(addHosts(pki.Leaf(h.name, role.Unit(), role == auth.Peer, time.Now().AddDate(0, 0, int(o.days))), hosts))
		if err == nil {
			err = checkTrust(trustPath, leaf.Certificate)
		}
		if err == nil {
			err = writePair(leaf, certPath, keyPath)
		}
		if err != nil {
			return certificateReport{}, err
		}
	}
	// An existing ca.crt is kept, because during a rotation it may list a second CA.
	if !exists(trustPath) {
		trusted, err := os.ReadFile(filepath.Join(o.dir, "ca.crt"))
		if err == nil {
			err = replaceFile(trustPath, trusted, 0o644)
		}
		if err != nil {
			return certificateReport{}, err
		}
	}
	creds, err := auth.Load(dir)
	switch {
	case err != nil && write:
		return certificateReport{}, err
	case err != nil:
		return certificateReport{}, fmt.Errorf("%w; --renew replaces the certificate", err)
	case creds.Identity().Role != role:
		return certificateReport{}, fmt.Errorf("%s has the role %s; choose another name, or replace it with --renew", dir, creds.Identity().Role)
	case creds.Identity().Certificate.CheckSignatureFrom(ca.Certificate) != nil:
		return certificateReport{}, fmt.Errorf("%s is from another CA; remove it, or use a new directory", dir)
	}
	return certificateReport{dir, creds.Identity().Name, string(role), creds.Expiry(), write, hostsOf(creds.Identity().Certificate)}, nil
}

// checkTrust fails if the CA bundle at path exists and does not trust leaf. This keeps a
// working certificate from being replaced by one that would be rejected.
func checkTrust(path string, leaf *x509.Certificate) error {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	trusted := x509.NewCertPool()
	trusted.AppendCertsFromPEM(pki.Tidy(string(text)))
	if _, err := leaf.Verify(x509.VerifyOptions{Roots: trusted, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}}); err != nil {
		return fmt.Errorf("%s does not trust %q; add that CA to it first, on every node and client", path, leaf.Issuer.CommonName)
	}
	return nil
}

func readPair(certPath, keyPath string) (pki.Pair, error) {
	certificate, certErr := os.ReadFile(certPath)
	key, keyErr := os.ReadFile(keyPath)
	if err := cmp.Or(certErr, keyErr); err != nil {
		return pki.Pair{}, err
	}
	return pki.Decode(certificate, key)
}

func writePair(p pki.Pair, certPath, keyPath string) error {
	certificate, key, err := p.Encode()
	if err != nil {
		return err
	}
	if err := replaceFile(keyPath, key, 0o600); err != nil {
		return err
	}
	return replaceFile(certPath, certificate, 0o644)
}

// replaceFile writes a file so that a reader sees all of it or none.
func replaceFile(path string, data []byte, mode fs.FileMode) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return err
	}
	return writeAtomically(path, mode, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}

type certsReport struct {
	CA           certificateReport   `json:"ca"`
	Certificates []certificateReport `json:"certificates"`
}

type certificateReport struct {
	Dir     string    `json:"dir"`
	Name    string    `json:"name"`
	Role    string    `json:"role"`
	Expires time.Time `json:"expires"`
	Written bool      `json:"written"`
	Hosts   []string  `json:"hosts"`
}

func (r certsReport) lines() []string {
	rows := [][]string{{"DIRECTORY", "NAME", "ROLE", "EXPIRES", "FILES", "HOSTS"}}
	for _, c := range append([]certificateReport{r.CA}, r.Certificates...) {
		files := "kept"
		if c.Written {
			files = "written"
		}
		rows = append(rows, []string{c.Dir, c.Name, c.Role, c.Expires.Format(time.DateOnly), files, cmp.Or(strings.Join(c.Hosts, ","), "-")})
	}
	return table(rows)
}
