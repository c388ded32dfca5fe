package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/quorate/quorate/internal/hostport"
	"github.com/quorate/quorate/internal/pathname"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/etcdapi"
)

// etcdSource holds the flags that say how to reach the etcd to import. They are named as etcdctl's are.
type etcdSource struct{ cacert, cert, key, user, password string }

func (a *app) importCommand() *cobra.Command {
	var source etcdSource
	var target raftnode.RestoreConfig
	cmd := &cobra.Command{
		Use:   "etcd ENDPOINT... --dir DIR --name NAME --new-cluster NAME",
		Short: "Make a data directory from a running etcd's keys and leases",
		Long: `Make a data directory from the keys and leases of a running etcd, of version 3.4
or later. The node that is started on it is the only voter of a new cluster. Add
the others to it.

Keys keep their revisions and versions. Leases keep their IDs, and start their
whole TTL again when the node starts. Older revisions, users and roles do
not come over.

Stop the source's writers first: if a key changes or a lease is granted or ends
meanwhile, the import fails and makes nothing. --timeout limits each request.`,
		Example: `  quorate import etcd 127.0.0.1:2379 --dir data/a --name a --new-cluster prod
  quorate import etcd https://10.0.0.7:2379 --cacert ca.crt --cert client.crt --key client.key \
    --dir data/a --name a --new-cluster prod`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if target.Dir == "" || target.Name == "" || target.NewCluster == "" {
				return usagef("--dir, --name and --new-cluster are required")
			}
			config, err := source.config(args, a.insecure)
			if err != nil {
				return usageError{err}
			}
			config.Timeout = a.timeout
			report, err := a.importEtcd(cmd.Context(), config, target)
			if errors.Is(err, raftnode.ErrInvalid) {
				return usageError{withFlagNames(err)}
			}
			return a.printResult(report, err)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&target.Dir, "dir", "", "the `DIR` to make, which must be empty or missing (required)")
	flags.StringVar(&target.Name, "name", "", "the `NAME` of the node that will run on it (required)")
	flags.StringVar(&target.NewCluster, "new-cluster", "", "the new cluster's `NAME` (required)")
	flags.StringVar(&source.cacert, "cacert", "", "verify etcd's certificate with the CA in `FILE`")
	flags.StringVar(&source.cert, "cert", "", "show etcd the client certificate in `FILE`")
	flags.StringVar(&source.key, "key", "", "the `FILE` with that certificate's key")
	flags.StringVar(&source.user, "user", "", "log in to etcd as `NAME[:PASSWORD]`")
	flags.StringVar(&source.password, "password", "", "the user's `PASSWORD`; "+variableOf("password")+" keeps it off the command line")
	commandLineOnly(flags, "cacert", "cert", "key", "user")
	return group("import", "Make a data directory from another system's data", cmd)
}

// config returns how to reach the endpoints in args, each of which may be a list.
func (s etcdSource) config(args []string, insecure bool) (config etcdapi.ImportConfig, err error) {
	config.User, config.Password = s.user, s.password
	if user, password, found := strings.Cut(s.user, ":"); found && s.password == "" {
		config.User, config.Password = user, password
	}
	schemes := map[string]bool{"https": s.cacert != "" || s.cert != "" || s.key != ""}
	for _, typed := range strings.FieldsFunc(strings.Join(args, ","), func(r rune) bool { return r == ',' || r == ';' || unicode.IsSpace(r) }) {
		p, err := parseEtcdEndpoint(typed, hostport.Parse)
		if err != nil {
			return config, err
		}
		config.Endpoints, schemes[p.scheme] = append(config.Endpoints, p.address()), true
	}
	switch {
	case len(config.Endpoints) == 0:
		return config, errors.New("give an endpoint of the etcd to import, such as 127.0.0.1:2379")
	case config.User != "" && config.Password == "":
		return config, fmt.Errorf("--user needs a password: give --password, or set %s", variableOf("password"))
	case schemes["http"] && schemes["https"]:
		return config, errors.New("http:// means plaintext, so it goes with no https://, --cacert, --cert or --key")
	case schemes["https"]:
		config.TLS, err = s.tls()
		return config, err
	}
	for _, endpoint := range config.Endpoints {
		if config.User != "" && !schemes["http"] && !insecure && !hostport.IsLoopback(endpoint) {
			return config, fmt.Errorf("the password would go to %s in plaintext: write https:// before it, or http:// to allow that", endpoint)
		}
	}
	return config, nil
}

func (s etcdSource) tls() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if s.cacert != "" {
		pem, err := os.ReadFile(s.cacert)
		if err != nil {
			return nil, fmt.Errorf("--cacert: %w", pathname.Explain(s.cacert, err))
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("--cacert: %q holds no certificate in PEM form", s.cacert)
		}
	}
	if (s.cert == "") != (s.key == "") {
		return nil, errors.New("give both --cert and --key, or neither")
	} else if s.cert != "" {
		pair, err := tls.LoadX509KeyPair(s.cert, s.key)
		if err != nil {
			return nil, fmt.Errorf("--cert and --key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

// importEtcd restores a backup as the import writes it. A restore makes nothing of one that is incomplete.
func (a *app) importEtcd(ctx context.Context, source etcdapi.ImportConfig, target raftnode.RestoreConfig) (importReport, error) {
	m := &meter{}
	defer a.showProgress("importing", m)()
	reading, stop := context.WithCancel(ctx)
	defer stop()
	from, to := io.Pipe()
	var (
		running   sync.WaitGroup
		info      etcdapi.ImportInfo
		sourceErr error
	)
	running.Go(func() {
		var err error
		if info, err = etcdapi.Import(reading, io.MultiWriter(to, m), source); reading.Err() == nil {
			sourceErr = err // Otherwise it has failed only because the restore has.
		}
		to.CloseWithError(err)
	})
	epoch, err := raftnode.Restore(ctx, from, target)
	stop()
	_ = from.Close()
	running.Wait()
	if err != nil {
		return importReport{}, cmp.Or(context.Cause(ctx), sourceErr, err)
	}
	return importReport{newEpochReport(epoch), info.Revision, info.Keys, info.Leases}, nil
}

type importReport struct {
	epochReport
	Revision int64 `json:"revision"`
	Keys     int   `json:"keys"`
	Leases   int   `json:"leases"`
}

func (r importReport) lines() []string {
	return []string{
		fmt.Sprintf("Imported revision %d (keys: %d, leases: %d). %q is the only voter of cluster %q (%s).",
			r.Revision, r.Keys, r.Leases, r.Name, r.Cluster, r.ClusterID),
		"Start it with --etcd, and then add the other nodes.",
	}
}
