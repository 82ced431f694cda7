package dashboard_test

import (
	"html"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/testkit/opstest"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/internal/testkit/storetest"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/saga/admin"
	"github.com/sagabus/sagabus/saga/dashboard"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// A site is a dashboard under /ops/, and someone who visits it.
type site struct {
	testing.TB
	store  *persistence.Store
	ops    *admin.Client
	mux    *http.ServeMux
	pages  http.Handler
	access dashboard.Access
	// header goes with every request.
	header http.Header
	log    strings.Builder
}

func newSite(t testing.TB, store *persistence.Store) *site {
	s := &site{TB: t, store: store, ops: admin.New(store), mux: http.NewServeMux(), header: http.Header{},
		access: dashboard.Access{Name: "ada", May: dashboard.AllActions()}}
	var err error
	s.pages, err = dashboard.New(s.ops, func(*http.Request) dashboard.Access { return s.access },
		dashboard.Config{Logger: slog.New(slog.NewTextHandler(&s.log, nil))})
	rig.Must(t, err)
	s.mux.Handle("/ops/", s.pages)
	return s
}

// each runs a test beside a running system, on both databases.
func each(t *testing.T, test func(s *site, system *opstest.System), more ...func() handler.Handler) {
	t.Parallel()
	testenv.EachDatabase(t, func(t *testing.T, address string) {
		var handlers []handler.Handler
		for _, build := range more {
			handlers = append(handlers, build())
		}
		store := storetest.Open(t, address, nil)
		test(newSite(t, store), opstest.Start(t, store, handlers...))
	})
}

// A view is a response.
type view struct {
	*site
	*httptest.ResponseRecorder
	at *url.URL
}

// request follows redirects.
func (s *site) request(method string, at *url.URL, body io.Reader) view {
	r := httptest.NewRequestWithContext(s.Context(), method, at.RequestURI(), body)
	maps.Copy(r.Header, s.header)
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	v := view{s, httptest.NewRecorder(), at}
	s.mux.ServeHTTP(v.ResponseRecorder, r)
	if to := v.Header().Get("Location"); to != "" {
		return s.request(http.MethodGet, v.resolve(to), nil)
	}
	return v
}

func (v view) resolve(link string) *url.URL {
	to, err := v.at.Parse(link)
	rig.Must(v, err)
	return to
}

func (s *site) address(page string) *url.URL {
	return view{site: s, at: &url.URL{Path: "/ops/"}}.resolve(page)
}

func (s *site) get(page string) view { return s.request(http.MethodGet, s.address(page), nil) }

func (s *site) post(page, form string) view {
	return s.request(http.MethodPost, s.address(page), strings.NewReader(form))
}

// until loads a page until it shows the words, and then once more: a page is several queries, so the first
// to show a change may have it only in part.
func (s *site) until(page, words string) view {
	s.Helper()
	rig.Until(s, page+" shows "+words, func() bool { return strings.Contains(s.get(page).text(), words) })
	return s.get(page)
}

var (
	tags      = regexp.MustCompile(`<[^>]*>`)
	links     = regexp.MustCompile(`(?s)<a [^>]*href="([^"]*)"[^>]*>(.*?)</a>`)
	forms     = regexp.MustCompile(`(?s)<form [^>]*method="post" action="([^"]*)">(.*?)<button[^>]*>(.*?)</button>`)
	inputs    = regexp.MustCompile(`<input [^>]*name="([^"]*)" value="([^"]*)"`)
	selects   = regexp.MustCompile(`(?s)<select name="([^"]*)">.*?<option value="([^"]*)" selected`)
	textAreas = regexp.MustCompile(`(?s)<textarea name="([^"]*)"[^>]*>\n(.*?)</textarea>`)
)

func textOf(markup string) string {
	return strings.Join(strings.Fields(html.UnescapeString(tags.ReplaceAllString(markup, " "))), " ")
}

func (v view) main() string {
	_, main, _ := strings.Cut(v.Body.String(), "<main")
	return "<main" + main
}

func (v view) text() string { return textOf(v.main()) }

func (v view) is(status int, words ...string) view {
	v.Helper()
	if v.Code != status {
		v.Fatalf("%s: status %d, want %d\n%s", v.at, v.Code, status, v.text())
	}
	rig.Contains(v, v.text(), words...)
	return v
}

func (v view) shows(words ...string) view {
	v.Helper()
	return v.is(http.StatusOK, words...)
}

func (v view) lacks(all ...string) view {
	v.Helper()
	for _, words := range all {
		if strings.Contains(v.text(), words) {
			v.Fatalf("%s: want no %q in:\n%s", v.at, words, v.text())
		}
	}
	return v
}

// press submits the form whose button begins with the text, with any pairs of a name and a value
// typed in, or else follows such a link.
func (v view) press(text string, typed ...string) view {
	v.Helper()
	for _, form := range forms.FindAllStringSubmatch(v.main(), -1) {
		if !strings.HasPrefix(textOf(form[3]), text) {
			continue
		}
		values := url.Values{}
		for _, kind := range []*regexp.Regexp{inputs, selects, textAreas} {
			for _, field := range kind.FindAllStringSubmatch(form[2], -1) {
				values.Set(field[1], strings.ReplaceAll(html.UnescapeString(field[2]), "\n", "\r\n"))
			}
		}
		for i := 0; i < len(typed); i += 2 {
			values.Set(typed[i], typed[i+1])
		}
		return v.request(http.MethodPost, v.resolve(form[1]), strings.NewReader(values.Encode()))
	}
	for _, link := range links.FindAllStringSubmatch(v.main(), -1) {
		if strings.HasPrefix(textOf(link[2]), text) {
			return v.request(http.MethodGet, v.resolve(html.UnescapeString(link[1])), nil)
		}
	}
	v.Fatalf("%s offers no %q:\n%s", v.at, text, v.text())
	return v
}

// crawl gives visit every page that links lead to from the first.
func (s *site) crawl(first string, visit func(view)) {
	seen := map[string]bool{}
	for queue := []*url.URL{s.address(first)}; len(queue) > 0; queue = queue[1:] {
		v := s.request(http.MethodGet, queue[0], nil)
		visit(v)
		for _, link := range links.FindAllStringSubmatch(v.Body.String(), -1) {
			if to := v.resolve(html.UnescapeString(link[1])); !seen[to.RequestURI()] {
				seen[to.RequestURI()], queue = true, append(queue, to)
			}
		}
	}
}

// failPayments opens cases whose payments become dead letters, and waits until there are so many in all.
func (s *site) failPayments(system *opstest.System, total string, cases ...string) {
	s.Helper()
	system.BankIsDown.Store(true)
	for _, id := range cases {
		system.Send(opstest.Opened{Case: id}, opstest.Approved{Case: id})
	}
	s.until("messages?endpoint=bank", "Dead letters "+total+" ")
	system.BankIsDown.Store(false)
}
