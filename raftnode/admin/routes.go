package admin

import (
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
)

// routes holds a handler for each path below the point at which it is mounted.
type routes map[string]http.Handler

func (rs routes) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Cache-Control", "no-store")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Content-Security-Policy", "default-src 'none'")

	name := belowMount(r)
	if name == "livez/" || name == "readyz/" {
		name = path.Clean(name)
	}
	switch handler := rs[name]; {
	case handler == nil:
		http.Error(w, "not found; there are /, /livez, /readyz, /status and /metrics", http.StatusNotFound)
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		header.Set("Allow", "GET, HEAD")
		http.Error(w, "this is read-only; use the quorate command to change anything", http.StatusMethodNotAllowed)
	default:
		handler.ServeHTTP(w, r)
	}
}

// belowMount returns r's path without the prefix under which the handler is mounted.
func belowMount(r *http.Request) string {
	elements := strings.Split(strings.TrimPrefix(r.URL.Path, "/"), "/")
	requested, err := url.ParseRequestURI(r.RequestURI)
	stripped := err == nil && requested.Path != r.URL.Path

	depth := 0
	if _, pattern, byMux := strings.Cut(r.Pattern, "/"); byMux { // This drops a method and a host.
		// A prefix may have been stripped since the pattern matched, so only its end need be left.
		directories := strings.Split(pattern, "/")
		directories = directories[:len(directories)-1]
		matches := func(directory, element string) bool { return directory == element || strings.HasPrefix(directory, "{") }
		depth = min(len(directories), len(elements)-1)
		for stripped && !slices.EqualFunc(directories[len(directories)-depth:], elements[:depth], matches) {
			depth--
		}
	} else if !stripped && !servedAtRoot(r) {
		// Some other router has chosen this handler, so any prefix may be the right one. A probe
		// with a trailing slash must still not get the page, which never fails.
		if depth = len(elements) - 1; strings.HasSuffix(r.URL.Path, "/livez/") || strings.HasSuffix(r.URL.Path, "/readyz/") {
			depth--
		}
	}
	return strings.Join(elements[depth:], "/")
}

// servedAtRoot reports whether r came straight from a server, or from none, with no router between.
func servedAtRoot(r *http.Request) bool {
	server, known := r.Context().Value(http.ServerContextKey).(*http.Server)
	if !known {
		return true
	}
	handler := server.Handler
	if wrapper, wrapped := handler.(unrestricted); wrapped {
		handler = wrapper.next
	}
	_, direct := handler.(routes)
	return direct
}
