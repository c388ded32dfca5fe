package admin

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"

	"github.com/quorate/quorate/internal/hostport"
)

// Unrestricted wraps a handler of this package so that it shows the status page,
// /status and the reason for a failed probe to every request that reaches it. Put it
// behind the program's own authentication, or on a port that only operators can reach:
//
//	mux.Handle("/quorate/", requireLogin(admin.Unrestricted(admin.NewHandler(node))))
func Unrestricted(h http.Handler) http.Handler { return unrestricted{h} }

type unrestricted struct{ next http.Handler }

func (u unrestricted) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	u.next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), unrestrictedKey{}, true)))
}

// unrestrictedKey marks the context of a request that has passed [Unrestricted].
type unrestrictedKey struct{}

const howToOpen = `to show it to anyone who can reach this port, start quorate with --http-public, or wrap the handler in admin.Unrestricted`

var errBeyondLoopback = errors.New("this process uses mutual TLS, so it does not show its status to unauthenticated callers on other hosts; " +
	"the quorate command accepts a certificate of the cluster over https on this port; " + howToOpen)

// checkAccess returns why r may not see the process's status, or nil if it may.
// usesTLS says whether the process has the cluster's certificates.
func checkAccess(r *http.Request, usesTLS bool) error {
	switch loopback := arrivedOnLoopback(r); {
	case r.Context().Value(unrestrictedKey{}) != nil:
		return nil
	case loopback && !hostport.NamesThisHost(r.Host):
		// In DNS rebinding, a web site points its own name at 127.0.0.1, so that its
		// scripts may read this port. The browser still sends that name as the Host.
		return fmt.Errorf("on loopback the status is shown only under the name localhost or a loopback address, not under %.260q; %s", r.Host, howToOpen)
	case usesTLS && (!loopback || wasForwarded(r)):
		return errBeyondLoopback
	}
	return nil
}

// arrivedOnLoopback reports whether both ends of r's connection are loopback addresses. The local
// end is checked too, because a service mesh's sidecar relays remote callers by connecting from
// loopback to the pod's own address.
func arrivedOnLoopback(r *http.Request) bool {
	local, known := r.Context().Value(http.LocalAddrContextKey).(net.Addr)
	return hostport.IsLoopback(r.RemoteAddr) && (!known || hostport.IsLoopback(local.String()))
}

// wasForwarded reports whether a proxy says that it relayed r for another caller.
func wasForwarded(r *http.Request) bool {
	return r.Header.Get("Forwarded") != "" || r.Header.Get("X-Forwarded-For") != "" || r.Header.Get("X-Real-Ip") != ""
}

// accessPolicy restricts access to one process's status with [checkAccess]. The function reports
// whether that process uses TLS.
type accessPolicy func() (usesTLS bool)

// guard serves h only to requests that may see the status.
func (g accessPolicy) guard(h http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if err := checkAccess(r, g()); err != nil {
			http.Error(w, err.Error(), http.StatusForbidden)
			return
		}
		h.ServeHTTP(w, r)
	}
}

// probe answers every request with the outcome of check. The reason for a failure
// can name members, addresses and keys, so a request that may not see the status
// gets summary in its place.
func (g accessPolicy) probe(summary string, check func(context.Context) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		switch err := check(r.Context()); {
		case err == nil:
			w.Header().Set("Content-Type", "text/plain; charset=utf-8")
			fmt.Fprintln(w, "ok")
		case checkAccess(r, g()) == nil:
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		default:
			http.Error(w, summary, http.StatusServiceUnavailable)
		}
	}
}
