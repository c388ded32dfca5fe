package admin

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"net/http"
	"regexp"
	"time"

	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/quorate/quorate/raftnode/internal/verdict"
	"github.com/quorate/quorate/raftnode/internal/vitals"
)

var (
	//go:embed page/*.html
	markup embed.FS
	//go:embed page/style.css
	style string
	//go:embed page/refresh.js
	script string
)

// page returns a handler that renders one of the templates. The style and the script are
// inline, so the page takes one request under any prefix. The Content-Security-Policy allows
// only those two, by their hashes.
func page[V any](name string, view func(*http.Request) V) http.HandlerFunc {
	source, _ := markup.ReadFile("page/" + name) // ParseFS reports a missing file.
	build := digest(style + script + string(source))
	templates := template.Must(template.New(name).Funcs(template.FuncMap{
		"style":    func() template.CSS { return template.CSS(style) }, //nolint:gosec // It is embedded.
		"script":   func() template.JS { return template.JS(script) },  //nolint:gosec // It is embedded.
		"number":   message.NewPrinter(language.English).Sprint,
		"plural":   verdict.Plural,
		"spans":    spans,
		"seconds":  vitals.FormatSeconds,
		"build":    func() string { return build },
		"duration": duration,
		"now":      func() string { return time.Now().UTC().Format("15:04:05 UTC") },
	}).ParseFS(markup, "page/frame.html", "page/"+name))
	policy := fmt.Sprintf("default-src 'none'; style-src '%s'; script-src '%s'; connect-src 'self'; img-src data:; "+
		"form-action 'self'; base-uri 'none'; frame-ancestors 'none'", digest(style), digest(script))

	return func(w http.ResponseWriter, r *http.Request) {
		var body bytes.Buffer
		if err := templates.ExecuteTemplate(&body, "frame", view(r)); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		w.Header().Set("Content-Security-Policy", policy)
		w.Header().Set("Referrer-Policy", "no-referrer")
		_, _ = body.WriteTo(w) // Only the connection can fail.
	}
}

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return "sha256-" + base64.StdEncoding.EncodeToString(sum[:])
}

// span is a part of a sentence: plain text, or a command that the sentence has in backquotes.
type span struct {
	Text    string
	Command bool
}

var commands = regexp.MustCompile("`quorate(?:[^`']|'[^']*'|\\\\')*`")

func spans(sentence string) (all []span) {
	done := 0
	for _, at := range commands.FindAllStringIndex(sentence, -1) {
		all, done = append(all, span{Text: sentence[done:at[0]]}, span{sentence[at[0]+1 : at[1]-1], true}), at[1]
	}
	return append(all, span{Text: sentence[done:]})
}

// duration writes d in the one unit that suits it.
func duration(d time.Duration) string {
	switch {
	case d < time.Second:
		return fmt.Sprintf("%d ms", d.Milliseconds())
	case d < 2*time.Minute:
		return fmt.Sprintf("%d s", d/time.Second)
	case d < 2*time.Hour:
		return fmt.Sprintf("%d min", d/time.Minute)
	case d < 48*time.Hour:
		return fmt.Sprintf("%d h", d/time.Hour)
	}
	return fmt.Sprintf("%d days", d/(24*time.Hour))
}
