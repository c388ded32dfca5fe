//go:build unix

package admin_test

import (
	"context"
	"html"
	"net"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/admin"
	"github.com/quorate/quorate/raftnode/client"
)

// Each of these would make an element of the class "injected", if it were taken
// for markup.
const (
	markupName = `<img class=injected src=x>`
	markupZone = `</table><b class=injected>`
	markupTag  = `"><script class=injected>faults.push("ran")</script>`
)

// visitor reads a page. With -chromium it opens the page once and watches it
// change; otherwise it fetches the page each time, and drops the markup.
type visitor struct {
	t       *testing.T
	server  *httptest.Server
	browser *chromium
}

const prefix = "/under/a/prefix/"

func visit(t *testing.T, h http.Handler) *visitor {
	mux := http.NewServeMux()
	mux.Handle(prefix, h)
	v := &visitor{t: t, server: httptest.NewServer(mux)}
	t.Cleanup(v.server.Close)
	if *chromiumPath != "" {
		v.browser = startChromium(t)
		v.browser.open(v.server.URL + prefix)
	}
	return v
}

var elements = regexp.MustCompile(`(?s)<style>.*?</style>|<script>.*?</script>|<[^>]*>`)

func (v *visitor) text() (text string) {
	if v.browser != nil {
		text = v.browser.evaluate("document.body.innerText")
	} else {
		text = html.UnescapeString(elements.ReplaceAllString(answers(v.t, v.server.Config.Handler, prefix, http.StatusOK), ""))
	}
	return strings.Join(strings.Fields(text), " ")
}

// sees waits until the page shows all the words at once.
func (v *visitor) sees(scene string, words ...string) {
	v.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(50 * time.Millisecond) {
		text := v.text()
		missing := slices.DeleteFunc(slices.Clone(words), func(word string) bool { return strings.Contains(text, word) })
		if len(missing) == 0 {
			break
		}
		if time.Now().After(deadline) {
			v.t.Fatalf("%s: the page lacks %q:\n%s", scene, missing, text)
		}
	}
	if b := v.browser; b != nil {
		b.expect(`document.querySelectorAll(".injected").length`, "0")
		b.expect(`faults`, "")
		b.expect(`performance.getEntriesByType("resource").map(r => r.name).filter(url => !url.startsWith(location.origin + location.pathname))`, "")
		b.photograph(scene)
	}
}

// found starts a cluster on loopback, with a node for each name and zone.
func found(t *testing.T, zones map[string]string) (nodes map[string]*raftnode.Node, seeds []string) {
	var founders []string
	listeners := map[string]net.Listener{}
	for name := range zones {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		listeners[name], founders, seeds = listener, append(founders, name), append(seeds, listener.Addr().String())
	}
	nodes = map[string]*raftnode.Node{}
	for name, listener := range listeners {
		node, err := raftnode.Start(t.Context(), raftnode.Config{
			Name: name, Zone: zones[name], Tags: map[string]string{"note": markupTag}, Dir: t.TempDir(),
			Listener: listener, Advertise: listener.Addr().String(), Seeds: seeds, Founders: founders, ElectionTimeout: 300 * time.Millisecond,
		})
		must(t, err)
		t.Cleanup(func() { must(t, node.Close()) })
		nodes[name] = node
	}
	for _, node := range nodes {
		must(t, node.Ready(within(t)))
	}
	return nodes, seeds
}

func within(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

func TestThePageFollowsABlockedReplaceAndALostQuorum(t *testing.T) {
	t.Parallel()
	nodes, _ := found(t, map[string]string{"a": "east", "b": "west", markupName: markupZone})
	v := visit(t, admin.NewHandler(nodes["a"]))
	v.sees("healthy", "Healthy", "1 failure", "3 voters", "east", markupName, markupZone, "note="+markupTag)

	must(t, nodes["b"].Close())
	_, err := nodes["a"].Members().Replace(within(t), "b", "<d>", membership.WithKey("<ticket>"), membership.WithReason(markupTag+"!"))
	must(t, err)
	v.sees("blocked", "1 unhealthy member", "0 failures", "not answering", "<ticket>", markupTag+"!",
		`Waiting for "<d>" to join`, "leaves, waiting for <d>", "joins as a voter")

	must(t, nodes[markupName].Close())
	v.sees("leaderless", "No leader", "takes 2 of the 3 voters", "no answer from", "unknown", "<ticket>", markupName, markupZone)

	if b := v.browser; b != nil {
		b.resize(390)
		b.expect("document.documentElement.scrollWidth", "390")
		b.call("Emulation.setEmulatedMedia", object{"features": []object{{"name": "prefers-color-scheme", "value": "dark"}}}, nil)
		b.photograph("narrow")
		b.resize(1280)
	}
	must(t, nodes["a"].Close())
	v.sees("stopped", "This node has stopped")
	if v.browser != nil {
		v.server.Close()
		v.sees("gone", "This process is not answering", "This node has stopped")
	}
}

func TestThePagesFollowObservers(t *testing.T) {
	t.Parallel()
	nodes, seeds := found(t, map[string]string{"a": ""})
	observe := func(name string) *client.Client {
		observer, err := client.Connect(t.Context(), client.Config{
			Seeds: seeds, Name: name, Zone: markupZone, Tags: map[string]string{"says": markupTag}, TTL: time.Hour,
		})
		must(t, err)
		t.Cleanup(func() { must(t, observer.Close()) })
		must(t, observer.Ready(within(t)))
		return observer
	}
	observe("web-1")
	observer := observe(markupName)

	v := visit(t, admin.NewHandler(nodes["a"]))
	v.sees("observers", "2 live of 2", "1–2 of 2", "web-1", markupName, "says="+markupTag)
	if b := v.browser; b != nil {
		b.evaluate(`document.querySelector("input").focus()`)
		b.call("Input.insertText", object{"text": "WEB"}, nil)
		v.sees("search", "2 live of 2", "1–1 of 1", "web-1")
		b.call("Input.insertText", object{"text": markupTag}, nil)
		v.sees("no-match", "No observer matches “WEB"+markupTag)
		b.expect("document.activeElement.value", "WEB"+markupTag)
	}

	v = visit(t, admin.NewObserverHandler(observer))
	v.sees("observer", "Observing", markupName, "followed", seeds[0])
	must(t, nodes["a"].Close())
	v.sees("observer-alone", "This observer is not ready", seeds[0])
}
