// Package dashboard is the operators' web interface to a store: what needs attention, the story of
// any key, and buttons that mend what is stuck.
//
//	pages, err := dashboard.New(admin.New(store), func(r *http.Request) dashboard.Access {
//		return dashboard.Access{Name: signedIn(r), May: []admin.Kind{admin.KindRetry}}
//	}, dashboard.Config{Label: "production"})
//	mux.Handle("/ops/", pages)
//
// Mount it at any path that ends in a slash. Its links are relative, so it need not be told the
// path, even behind a proxy that changes it. It keeps no state, loads nothing from outside and works
// without script. [ServeLocal] runs it for one person, where there is no sign-in to put it behind.
package dashboard

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/sagabus/sagabus/saga/admin"
)

// Access is what the maker of one request may do. The zero value allows nothing.
type Access struct {
	// Name is who it is, for the audit trail. Whoever has a name may read every page, with message
	// bodies and saga data.
	Name string
	// May is the actions allowed, on one message or in bulk. No others are offered.
	May []admin.Kind
}

// AllActions returns every kind of action, for [Access.May].
func AllActions() []admin.Kind {
	kinds := make([]admin.Kind, len(actions))
	for i, a := range actions {
		kinds[i] = a.Kind
	}
	return kinds
}

// Config is a dashboard's settings. The zero value suits most.
type Config struct {
	// Label is shown on every page to tell stores apart, such as "production".
	Label string
	// Logger gets failures of the store. The default is slog.Default.
	Logger *slog.Logger
}

type server struct {
	Config
	ops     *admin.Client
	decide  func(*http.Request) Access
	origins *http.CrossOriginProtection
}

// New returns the dashboard. It calls decide for every request, perhaps concurrently.
func New(ops *admin.Client, decide func(*http.Request) Access, config Config) (http.Handler, error) {
	switch {
	case ops == nil:
		return nil, errors.New("dashboard: there is no client; give admin.New(store)")
	case decide == nil:
		return nil, errors.New("dashboard: nothing decides who may read and act; give a function that returns each request's Access, or use ServeLocal")
	}
	config.Logger = cmp.Or(config.Logger, slog.Default())
	return &server{config, ops, decide, http.NewCrossOriginProtection()}, nil
}

// routes has the pages by the last segment of their path. All lie side by side, which lets links be relative.
var routes = map[string]func(*visit) error{
	"":          (*visit).overview,
	"search":    (*visit).search,
	"instances": (*visit).instances,
	"instance":  (*visit).instance,
	"history":   (*visit).history,
	"messages":  (*visit).messages,
	"message":   (*visit).message,
	"outbox":    (*visit).outbox,
	"outgoing":  (*visit).outgoing,
	"audit":     (*visit).audit,
	"record":    (*visit).record,
	"act":       (*visit).act,
	"bulk":      (*visit).bulk,
}

// A visit is one request.
type visit struct {
	*server
	w      http.ResponseWriter
	r      *http.Request
	Access Access
	// Form is the query of a GET, or the body of a POST.
	Form  url.Values
	Now   time.Time
	route string
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	v := &visit{server: s, w: w, r: r, Access: s.decide(r), route: lastSegment(r.URL.Path)}
	v.Access.Name = strings.TrimSpace(v.Access.Name)
	if err := v.serve(); err != nil {
		v.fail(err)
	}
}

func lastSegment(path string) string { return path[strings.LastIndex(path, "/")+1:] }

func (v *visit) serve() error {
	if v.Access.Name == "" {
		return &refusal{http.StatusForbidden, "You may not see this", "Sign in, or ask whoever runs this service for access to its dashboard."}
	}
	// Mounted through http.StripPrefix and asked for without the slash, links would lead outside.
	if asked, _, _ := strings.Cut(v.r.RequestURI, "?"); v.r.URL.Path == "" && lastSegment(asked) != "" {
		return v.redirect("./" + lastSegment(asked) + "/")
	}
	route := routes[v.route]
	if route == nil {
		return &refusal{http.StatusNotFound, "There is no such page", "Check the address. That of the overview ends in a slash."}
	}
	if err := v.readForm(); err != nil {
		return err
	}
	v.Now = v.ops.Now()
	return route(v)
}

// maxForm has room for a body of maxEditable, which a browser may encode at six bytes for one.
const maxForm = 8 << 20

func (v *visit) readForm() (err error) {
	methods := []string{http.MethodGet, http.MethodHead}
	if v.route == "act" || v.route == "bulk" {
		methods = append(methods, http.MethodPost)
	}
	switch {
	case !slices.Contains(methods, v.r.Method):
		v.w.Header().Set("Allow", strings.Join(methods, ", "))
		return &refusal{http.StatusMethodNotAllowed, "This page is only for reading", "Nothing was changed."}
	case v.origins.Check(v.r) != nil:
		return &refusal{http.StatusForbidden, "That request came from another site", "Nothing was changed. Use the dashboard's own buttons."}
	case v.posted():
		v.r.Body = http.MaxBytesReader(v.w, v.r.Body, maxForm)
		err = v.r.ParseForm()
		v.Form = v.r.PostForm
	default:
		v.Form, err = url.ParseQuery(v.r.URL.RawQuery)
	}
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		return &refusal{http.StatusRequestEntityTooLarge, "That is too large", fmt.Sprintf("A form may have %d MiB. Edit a larger body with sagactl.", maxForm>>20)}
	}
	if err != nil {
		// To drop the part that cannot be read would widen a filter.
		return invalid("The address or the form is garbled: %v.", err)
	}
	return nil
}

func (v *visit) posted() bool { return v.r.Method == http.MethodPost }

// May reports whether the visitor may take an action.
func (v *visit) May(kind admin.Kind) bool { return slices.Contains(v.Access.May, kind) }

func (v *visit) paging() admin.Paging { return admin.Paging{After: v.Form.Get("after")} }

// redirect leaves the address relative, which http.Redirect would not.
func (v *visit) redirect(to string) error {
	protect(v.w.Header())
	v.w.Header().Set("Location", to)
	v.w.WriteHeader(http.StatusSeeOther)
	return nil
}
