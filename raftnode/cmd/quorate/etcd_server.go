package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"

	"github.com/spf13/pflag"

	"github.com/quorate/quorate/internal/hostport"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/etcdapi"
)

// etcdClientPort is the port of an --etcd that names none.
const etcdClientPort = "2379"

// etcdServer holds the flags --etcd and --etcd-advertise, and serves etcd's API. Without --etcd its methods
// do nothing.
type etcdServer struct {
	address, advertise string
	listener           net.Listener
	url                *url.URL

	stop context.CancelFunc
	// done is closed once serving has ended, and err then says why.
	done chan struct{}
	err  error
}

func (e *etcdServer) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&e.address, "etcd", "", "serve etcd's v3 API at `HOST:PORT`")
	flags.StringVar(&e.advertise, "etcd-advertise", "", "the `HOST:PORT` that etcd's member list gives for the node (default: --etcd, with the node's own host for a wildcard)")
}

// listen opens the port, and adds its URL to the node's tags. It is called before the node starts, so that a
// bad --etcd fails before anything founds or joins a cluster.
func (e *etcdServer) listen(ctx context.Context, config *raftnode.Config) error {
	if e.address == "" && e.advertise != "" {
		return usagef("--etcd-advertise needs --etcd, which says where to listen")
	} else if e.address == "" {
		return nil
	}
	if _, taken := config.Tags[etcdapi.URLTag]; taken {
		return usagef("--tag: --etcd sets the tag %q; use --etcd-advertise to change it", etcdapi.URLTag)
	}
	own, err := parseEtcdEndpoint(e.address, hostport.ParseListen)
	if err == nil {
		err = own.checkSecurity(*config)
	}
	if err != nil {
		return usagef("--etcd: %v", err)
	}
	public, err := own.advertised(e.advertise, *config)
	if err != nil {
		return usagef("--etcd-advertise: %v", err)
	}
	if e.listener, err = new(net.ListenConfig).Listen(context.WithoutCancel(ctx), "tcp", own.address()); err != nil {
		return fmt.Errorf("--etcd: %w", err)
	}
	_, port, _ := net.SplitHostPort(e.listener.Addr().String())
	public.port = cmp.Or(public.port, port)
	e.url = &url.URL{Scheme: public.scheme, Host: public.address()}
	config.Tags[etcdapi.URLTag] = e.url.String()
	return nil
}

// serve answers clients until the node stops, or until close.
func (e *etcdServer) serve(ctx context.Context, node *raftnode.Node, config raftnode.Config) {
	if e.listener == nil {
		return
	}
	config.Logger.Info("serving etcd's API", "url", e.url.String())
	if own := config.TLS.Identity().Certificate; own != nil && own.VerifyHostname(e.url.Hostname()) != nil {
		config.Logger.Warn(`etcd's clients will refuse this node's certificate, which lacks its host; add it with "quorate certs --renew --host"`, "host", e.url.Hostname())
	}
	// A signal must not end it: the node's shutdown moves the clients, and lets their writes finish.
	ctx, e.stop = context.WithCancel(context.WithoutCancel(ctx))
	e.done = make(chan struct{})
	go func() {
		defer close(e.done)
		e.err = etcdapi.Serve(ctx, node, e.listener)
	}()
}

// close frees the port. It returns the error that ended serving, if one did.
func (e *etcdServer) close() error {
	switch {
	case e.done != nil:
		e.stop()
		<-e.done
	case e.listener != nil:
		_ = e.listener.Close()
	}
	return e.err
}

// etcdEndpoint is an address of etcd's API. Its scheme is empty if none was typed.
type etcdEndpoint struct{ scheme, host, port string }

func (p etcdEndpoint) address() string { return net.JoinHostPort(p.host, p.port) }

// parseEtcdEndpoint reads HOST:PORT, or a URL as etcd's own flags take it.
func parseEtcdEndpoint(typed string, parse func(string) (string, error)) (p etcdEndpoint, err error) {
	text := typed
	if scheme, rest, isURL := strings.Cut(typed, "://"); isURL {
		p.scheme, text = strings.ToLower(scheme), strings.TrimSuffix(rest, "/")
		if p.scheme != "http" && p.scheme != "https" || strings.Contains(text, "/") {
			return p, fmt.Errorf("address %q: write one HOST:PORT, with no path, and with http:// or https:// before it if you like", typed)
		}
	}
	address, err := parse(text)
	if err != nil {
		return p, err
	}
	p.host, p.port, _ = net.SplitHostPort(address)
	if _, _, err := net.SplitHostPort(strings.TrimSpace(text)); err != nil {
		p.port = etcdClientPort
	}
	return p, nil
}

// checkSecurity refuses to listen at p if the node's settings rule out its host, or contradict its scheme.
func (p etcdEndpoint) checkSecurity(config raftnode.Config) error {
	plaintext := config.TLS == nil || config.MixedTLS
	switch {
	case p.scheme == "https" && config.TLS == nil:
		return errors.New("https:// needs certificates; set --certs")
	case p.scheme == "http" && !plaintext:
		return errors.New("with --certs the port accepts only TLS; write https://, or leave out http://")
	case !plaintext, config.Insecure, hostport.IsLoopback(p.address()):
		return nil
	case config.MixedTLS:
		return fmt.Errorf("address %q: --mixed-tls accepts plaintext, which is only for loopback; keep --insecure for as long as it is set", p.address())
	}
	return fmt.Errorf("address %q: plaintext is only for loopback; set --certs, or set --insecure on a network that you trust", p.address())
}

// advertised returns where clients reach a node that listens at p. Typed is --etcd-advertise. The port is empty
// if it is the listener's.
func (p etcdEndpoint) advertised(typed string, config raftnode.Config) (etcdEndpoint, error) {
	scheme := "http"
	if config.TLS != nil {
		scheme = "https"
	}
	scheme = cmp.Or(p.scheme, scheme)
	if typed != "" {
		public, err := parseEtcdEndpoint(typed, hostport.Parse)
		public.scheme = cmp.Or(public.scheme, scheme)
		return public, err
	}
	for _, candidate := range []string{net.JoinHostPort(p.host, etcdClientPort), cmp.Or(config.Advertise, config.Listen)} {
		address, _ := hostport.ParseListen(candidate)
		host, _, _ := net.SplitHostPort(address)
		if _, err := hostport.Parse(net.JoinHostPort(host, etcdClientPort)); err == nil {
			return etcdEndpoint{scheme: scheme, host: host}, nil
		}
	}
	return p, fmt.Errorf("clients cannot dial %q; give the HOST:PORT at which they reach it, or set --advertise", p.address())
}
