//go:build unix

package admin_test

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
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
	// hung keeps the server from answering while it is locked.
	hung sync.RWMutex
}

const prefix = "/under/a/prefix/"

func visit(t *testing.T, h http.Handler) *visitor {
	mux := http.NewServeMux()
	v := &visitor{t: t, server: httptest.NewServer(mux)}
	mux.HandleFunc(prefix, func(w http.ResponseWriter, r *http.Request) {
		v.hung.RLock()
		defer v.hung.RUnlock()
		h.ServeHTTP(w, r)
	})
	t.Cleanup(v.server.Close)
	if *chromiumPath != "" {
		v.browser = startChromium(t)
		v.browser.open(v.server.URL + prefix)
	}
	return v
}

func (v *visitor) text() (text string) {
	if v.browser != nil {
		text = v.browser.evaluate("document.body.innerText")
	} else {
		text = pageText(v.t, v.server.Config.Handler, prefix)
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

// hang keeps the server from answering until the browser has noticed. It must do so while its first
// request is still under way, and then show nothing as healthy.
func (v *visitor) hang() {
	v.t.Helper()
	func() {
		v.hung.Lock()
		defer v.hung.Unlock()
		v.sees("hung", "This process is not answering")
		v.browser.expect(`underWay.signal.aborted`, "false")
		v.browser.expect(`(document.title + document.body.innerText).includes("Healthy")`, "false")
	}()
	v.sees("resumed", "Healthy")
	v.browser.expect(`document.title.split(" ")[0]`, "Healthy")
}

// fitsEveryWidth checks that nothing is cut short or needs scrolling, and that a phone shows each row's name and health
// side by side.
func (v *visitor) fitsEveryWidth(scene string) {
	v.t.Helper()
	const clipped = `[...document.querySelectorAll("html, .scroll, .tag")].filter(e => e.scrollWidth > e.clientWidth + 1).length`
	b := v.browser
	b.expect(clipped, "0")
	b.resize(360)
	b.expect(clipped, "0")
	b.expect(`[...document.querySelectorAll("td.health")].map(e => [e, e.previousElementSibling].map(e => e.getBoundingClientRect()))
		.filter(([health, name]) => health.right > 360 || name.left < 0 || health.top >= name.bottom).length`, "0")
	b.photograph(scene + "-phone")
	b.resize(1280)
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
			Name: name, Zone: zones[name], Tags: map[string]string{"note": markupTag, "digest": strings.Repeat("0123456789abcdef", 8)}, Dir: t.TempDir(),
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

	if b := v.browser; b != nil {
		v.hang()
		// The table must go on changing while it is selected, and keep the selection.
		b.evaluate(`getSelection().selectAllChildren(document.querySelector("#members td.code"))`)
	}

	must(t, nodes["b"].Close())
	_, err := nodes["a"].Members().Replace(within(t), "b", "<d>", membership.WithKey("<ticket>"), membership.WithReason(markupTag+"!"))
	must(t, err)
	v.sees("blocked", "1 unhealthy member", "0 failures", "not answering", "<ticket>", markupTag+"!",
		`Waiting for "<d>" to join`, "leaves, waiting for <d>", "joins as a voter", "What to do")
	if b := v.browser; b != nil {
		b.expect(`document.querySelector("#members").innerText.includes("not answering")`, "true")
		b.expect(`getSelection().toString().startsWith("127.0.0.1:")`, "true")
		b.evaluate(`getSelection().empty()`)
		v.fitsEveryWidth("blocked")
	}

	must(t, nodes[markupName].Close())
	v.sees("leaderless", "Quorum lost", "No leader", "takes 2 of the 3 voters", "no answer from", "unknown", "<ticket>", markupName, markupZone)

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
		v.browser.expect("document.title", "Not answering · a · quorate")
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
		v.fitsEveryWidth("observers")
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
