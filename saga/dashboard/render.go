package dashboard

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/sagabus/sagabus/internal/legible"
)

var (
	//go:embed templates
	templateFiles embed.FS
	//go:embed assets/style.css
	style string
	//go:embed assets/script.js
	script string
)

var templates = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(functions).ParseFS(templateFiles, "templates/*.html"))
})

// The style and the script are part of each page, and the policy admits them alone, by their hashes.
var policy = sync.OnceValue(func() string {
	hash := func(text string) string {
		sum := sha256.Sum256([]byte(strings.ReplaceAll(text, "\r\n", "\n"))) // as a browser reads it
		return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
	}
	return "default-src 'none'; style-src " + hash(style) + "; script-src " + hash(script) +
		"; img-src data:; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
})

func protect(h http.Header) {
	h.Set("Content-Security-Policy", policy())
	h.Set("X-Frame-Options", "DENY")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Cross-Origin-Opener-Policy", "same-origin")
	h.Set("Cross-Origin-Resource-Policy", "same-origin")
	h.Set("Referrer-Policy", "same-origin")
	h.Set("Cache-Control", "no-store")
}

// A page is what a template gets.
type page struct {
	*visit
	Template, Title string
	// Section is the entry of the menu that it belongs to.
	Section string
	// Live pages refresh themselves.
	Live    bool
	Problem *refusal
	Data    any
}

func (v *visit) show(p page) error {
	p.visit = v
	var content, whole bytes.Buffer
	if err := templates().ExecuteTemplate(&content, p.Template, p); err != nil {
		return err
	}
	if err := templates().ExecuteTemplate(&whole, "layout", p.With(template.HTML(content.String()))); err != nil {
		return err
	}
	protect(v.w.Header())
	v.w.Header().Set("Content-Type", "text/html; charset=utf-8")
	if p.Problem != nil {
		v.w.WriteHeader(p.Problem.Status)
	}
	_, _ = whole.WriteTo(v.w) // a visitor who has left needs no error page
	return nil
}

// With returns the page with other data, for a template that draws a part of it.
func (p page) With(data any) page {
	p.Data = data
	return p
}

// When shows a time as its distance from now, and exactly under the pointer.
func (p page) When(t time.Time) template.HTML {
	if t.IsZero() {
		return ""
	}
	return template.HTML(fmt.Sprintf(`<time datetime="%s" title="%s">%s</time>`, t.UTC().Format(time.RFC3339), stamp(t), legible.Relative(t, p.Now)))
}

// Moment shows a time both ways.
func (p page) Moment(t time.Time) template.HTML {
	return template.HTML(stamp(t)+` <span class="muted">· `) + p.When(t) + "</span>"
}

// Here links to the first page of this list with some parameters changed.
func (p page) Here(pairs ...string) string { return p.Carry(p.route, pairs...) }

// Carry links to another page with this one's filter, and some parameters changed.
func (p page) Carry(route string, pairs ...string) string {
	query := maps.Clone(p.Form)
	maps.DeleteFunc(query, func(name string, _ []string) bool {
		return name == "after" || name == "done" || name == "note" || query.Get(name) == ""
	})
	return address(route, query, pairs)
}

// link returns a page's relative address, with those pairs of a name and a value that have a value.
func link(route string, pairs ...string) string { return address(route, url.Values{}, pairs) }

func address(route string, query url.Values, pairs []string) string {
	for i := 0; i < len(pairs); i += 2 {
		if query.Del(pairs[i]); pairs[i+1] != "" {
			query.Set(pairs[i], pairs[i+1])
		}
	}
	return strings.TrimSuffix("./"+route+"?"+query.Encode(), "?")
}
