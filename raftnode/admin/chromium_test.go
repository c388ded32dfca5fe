//go:build unix

package admin_test

import (
	"bufio"
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"
)

var (
	chromiumPath = flag.String("chromium", "", "read the page through the Chromium at this `path`, and not only by fetching it")
	screenshots  = flag.String("screenshots", "", "with -chromium, save pictures of the page in this `directory`")
)

// chromium is one tab of a headless browser. It is driven by the DevTools
// protocol over a pair of pipes: JSON messages, each ended by a zero byte.
type chromium struct {
	t        *testing.T
	to, from *os.File
	answers  *bufio.Reader
	serial   int
	session  string
}

type object = map[string]any

func startChromium(t *testing.T) *chromium {
	t.Helper()
	commands, to, err := os.Pipe()
	must(t, err)
	from, answers, err := os.Pipe()
	must(t, err)
	// Chromium's helper processes may write to the profile after it has exited, which would
	// make the cleanup of t.TempDir fail.
	profile, err := os.MkdirTemp("", "chromium") //nolint:usetesting // See above.
	must(t, err)
	args := []string{
		"--headless", "--remote-debugging-pipe", "--user-data-dir=" + profile, "--hide-scrollbars", "--no-first-run",
		"--disable-gpu", "--disable-dev-shm-usage", "--disable-quic", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--no-proxy-server",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // It does not start as root otherwise.
	}
	log, err := os.Create(filepath.Join(profile, "stderr"))
	must(t, err)
	cmd := exec.Command(*chromiumPath, args...)
	cmd.ExtraFiles, cmd.Stderr, cmd.SysProcAttr = []*os.File{commands, answers}, log, &syscall.SysProcAttr{Setpgid: true}
	must(t, cmd.Start())
	commands.Close()
	answers.Close()
	log.Close()
	t.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		_ = cmd.Wait()
		to.Close()
		from.Close()
		if text, _ := os.ReadFile(log.Name()); t.Failed() {
			t.Logf("Chromium said:\n%s", text)
		}
		_ = os.RemoveAll(profile)
	})

	c := &chromium{t: t, to: to, from: from, answers: bufio.NewReader(from)}
	var tab struct{ TargetID, SessionID string }
	c.call("Target.createTarget", object{"url": "about:blank"}, &tab)
	c.call("Target.attachToTarget", object{"targetId": tab.TargetID, "flatten": true}, &tab)
	c.session = tab.SessionID
	c.call("Page.enable", nil, nil)
	c.call("Page.addScriptToEvaluateOnNewDocument", object{"source": `
		window.faults = [];
		addEventListener("error", e => faults.push(e.message));
		addEventListener("unhandledrejection", e => faults.push(String(e.reason)));
		addEventListener("securitypolicyviolation", e => faults.push(e.violatedDirective + " " + e.blockedURI));`}, nil)
	c.resize(1280)
	return c
}

// call sends a command, and decodes its result unless that is nil.
func (c *chromium) call(method string, params object, result any) {
	c.t.Helper()
	c.serial++
	command, err := json.Marshal(struct {
		ID      int    `json:"id"`
		Method  string `json:"method"`
		Params  object `json:"params,omitempty"`
		Session string `json:"sessionId,omitempty"`
	}{c.serial, method, params, c.session})
	must(c.t, err)
	_, err = c.to.Write(append(command, 0))
	must(c.t, err)
	must(c.t, c.from.SetReadDeadline(time.Now().Add(patience)))
	for {
		message, err := c.answers.ReadBytes(0)
		must(c.t, err)
		var answer struct {
			ID            int
			Result, Error json.RawMessage
		}
		must(c.t, json.Unmarshal(message[:len(message)-1], &answer))
		switch {
		case answer.ID != c.serial: // An event.
			continue
		case answer.Error != nil:
			c.t.Fatalf("%s: %s", method, answer.Error)
		case result != nil:
			must(c.t, json.Unmarshal(answer.Result, result))
		}
		return
	}
}

// evaluate returns the value of a JavaScript expression, as a string.
func (c *chromium) evaluate(expression string) string {
	c.t.Helper()
	var answer struct {
		Result           struct{ Value string }
		ExceptionDetails json.RawMessage
	}
	c.call("Runtime.evaluate", object{"expression": "String(" + expression + ")"}, &answer)
	if answer.ExceptionDetails != nil {
		c.t.Fatalf("%s: %s", expression, answer.ExceptionDetails)
	}
	return answer.Result.Value
}

func (c *chromium) expect(expression, want string) {
	c.t.Helper()
	if got := c.evaluate(expression); got != want {
		c.t.Errorf("%s is %q, not %q", expression, got, want)
	}
}

// open loads a page, which must then keep itself up to date.
func (c *chromium) open(url string) {
	c.t.Helper()
	c.call("Page.navigate", object{"url": url}, nil)
	eventually(c.t, "the page to load", func() bool {
		return c.evaluate(`location.href + " " + document.readyState`) == url+" complete"
	})
}

func (c *chromium) resize(width int) {
	c.call("Emulation.setDeviceMetricsOverride", object{"width": width, "height": 600, "deviceScaleFactor": 1, "mobile": false}, nil)
}

// photograph saves a screenshot of the whole page, if -screenshots was given.
func (c *chromium) photograph(name string) {
	c.t.Helper()
	if *screenshots == "" {
		return
	}
	var layout struct{ CSSContentSize object }
	c.call("Page.getLayoutMetrics", nil, &layout)
	layout.CSSContentSize["scale"] = 1
	var picture struct{ Data []byte }
	c.call("Page.captureScreenshot", object{"captureBeyondViewport": true, "clip": layout.CSSContentSize}, &picture)
	must(c.t, os.WriteFile(filepath.Join(*screenshots, name+".png"), picture.Data, 0o644))
}
