package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/spf13/pflag"

	"github.com/quorate/quorate/internal/descriptors"
	"github.com/quorate/quorate/internal/hostport"
	"github.com/quorate/quorate/raftnode/admin"
	"github.com/quorate/quorate/transport/auth"
)

// httpTimeout limits each phase of a request, so that no client can hold a connection open
// indefinitely.
const httpTimeout = 30 * time.Second

// httpServer holds the flags --http and --http-public, and runs the HTTP server. Without --http
// its methods do nothing.
type httpServer struct {
	address  string
	public   bool
	listener net.Listener
	server   *http.Server
	serving  sync.WaitGroup
}

func (w *httpServer) addFlag(flags *pflag.FlagSet) {
	flags.StringVar(&w.address, "http", "", "serve the status page, probes and metrics at `HOST:PORT`")
	flags.BoolVar(&w.public, "http-public", false, "show the status page and /status to anyone who can reach the --http port")
}

// listen opens the port. It is called before the node or observer starts, so that a bad
// --http fails before anything founds or joins a cluster.
func (w *httpServer) listen(ctx context.Context) error {
	typed := strings.TrimSpace(w.address)
	if typed == "" {
		return nil
	}
	address, err := hostport.ParseListen(typed)
	if err != nil {
		return usagef("--http: %v", err)
	}
	// ParseListen fills in a missing port with 7400, which is the node's own port. So --http
	// must name one.
	if _, _, err := net.SplitHostPort(typed); err != nil {
		return usagef("--http: address %q: write HOST:PORT, such as 127.0.0.1:7480", typed)
	}
	if w.listener, err = new(net.ListenConfig).Listen(context.WithoutCancel(ctx), "tcp", address); err != nil {
		return fmt.Errorf("--http: %w", err)
	}
	return nil
}

// serve answers requests until close. With credentials, the port also accepts mutual TLS.
func (w *httpServer) serve(handler http.Handler, credentials *auth.Credentials, log *slog.Logger) {
	if w.listener == nil {
		return
	}
	root := http.NewServeMux() // Its pattern tells the handler that it has no prefix.
	root.Handle("/", w.withAccess(handler))
	w.server = &http.Server{
		Handler: root, ReadTimeout: httpTimeout, WriteTimeout: httpTimeout, MaxHeaderBytes: 64 << 10,
		ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, connKey{}, conn)
		},
	}
	// When descriptors are short a request is still answered, but its connection is not kept.
	w.listener = descriptors.Guard(w.listener, log)
	if credentials != nil {
		w.listener = dualListener{w.listener, credentials}
		// The TLS handshake offers HTTP/2, but http.Server sees only the decrypted stream. So it
		// must accept HTTP/2 on what it takes for a plaintext connection.
		w.server.Protocols = new(http.Protocols)
		w.server.Protocols.SetHTTP1(true)
		w.server.Protocols.SetUnencryptedHTTP2(true)
	}
	log.Info("serving the status page", "url", "http://"+w.listener.Addr().String()+"/")
	w.serving.Go(func() {
		if err := w.server.Serve(w.listener); !errors.Is(err, http.ErrServerClosed) {
			log.Error("the status page has stopped", "reason", err.Error())
		}
	})
}

// connKey is the key of a request's connection in its context.
type connKey struct{}

// withAccess wraps a handler of package admin, and lifts its access restrictions for a caller whose
// certificate allows reading the roster. With --http-public it lifts them for every caller.
func (w *httpServer) withAccess(restricted http.Handler) http.HandlerFunc {
	unrestricted := admin.Unrestricted(restricted)
	return func(response http.ResponseWriter, r *http.Request) {
		if conn, ok := r.Context().Value(connKey{}).(*dualConn); w.public || ok && conn.mayReadMembers() {
			unrestricted.ServeHTTP(response, r)
		} else {
			restricted.ServeHTTP(response, r)
		}
	}
}

func (w *httpServer) close() {
	switch {
	case w.server != nil:
		_ = w.server.Close()
		w.serving.Wait()
	case w.listener != nil:
		_ = w.listener.Close()
	}
}
