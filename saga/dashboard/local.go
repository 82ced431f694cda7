package dashboard

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/sagabus/sagabus/saga/admin"
)

// Local is the settings of [ServeLocal].
type Local struct {
	Config
	// Access is that of whoever opens the link. Its Name is required.
	Access Access
	// Port is on 127.0.0.1. The default is any that is free.
	Port int
	// Announce is required, and is given the link once it works. The link is the key: show it only
	// to its user.
	Announce func(link string)
}

// ServeLocal serves the dashboard on this machine's loopback address until ctx ends, to browsers
// that have opened a link with a random token. The token lasts as long as the call.
func ServeLocal(ctx context.Context, ops *admin.Client, local Local) error {
	if strings.TrimSpace(local.Access.Name) == "" || local.Announce == nil {
		return errors.New("dashboard: Local needs an Access.Name for the audit trail, and an Announce function to give the link to")
	}
	pages, err := New(ops, func(*http.Request) Access { return local.Access }, local.Config)
	if err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(local.Port)))
	if err != nil {
		return fmt.Errorf("dashboard: %w; choose another port", err)
	}
	g := &gate{pages: pages, token: rand.Text(), session: rand.Text(), path: "/" + strings.ToLower(rand.Text()[:16]) + "/"}
	web := &http.Server{Handler: g, ReadHeaderTimeout: 10 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- web.Serve(listener) }()
	local.Announce("http://" + listener.Addr().String() + "/?token=" + g.token)
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	if web.Shutdown(grace) != nil {
		err = web.Close()
	}
	if served := <-failed; !errors.Is(served, http.ErrServerClosed) {
		return served
	}
	return err
}

// A gate exchanges the token for a cookie, and lets only that cookie through.
type gate struct {
	pages          http.Handler
	token, session string
	// path is where the pages are. A browser gives a host's cookies to all its ports, so only a path
	// that they do not know keeps ours from other programs on this machine.
	path string
}

const cookieName = "sagabus-dashboard"

func same(given, secret string) bool {
	return subtle.ConstantTimeCompare([]byte(given), []byte(secret)) == 1
}

func (g *gate) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	v := &visit{server: &server{}, w: w, r: r}
	// A site that points its own name at 127.0.0.1 still sends that name. Any port will do, for tunnels.
	switch host := (&url.URL{Host: r.Host}).Hostname(); {
	case host != "127.0.0.1" && host != "::1" && !strings.EqualFold(host, "localhost"):
		v.fail(&refusal{http.StatusForbidden, "That is not this dashboard's address", "It answers only at 127.0.0.1 and localhost."})
	case same(r.URL.Query().Get("token"), g.token):
		http.SetCookie(w, &http.Cookie{Name: cookieName, Value: g.session, Path: g.path, HttpOnly: true, SameSite: http.SameSiteLaxMode})
		_ = v.redirect(g.path)
	case g.admits(r):
		g.pages.ServeHTTP(w, r)
	default:
		v.fail(&refusal{http.StatusForbidden, "Open the link from your terminal", "The dashboard prints a link with a token when it starts, and a new one each time."})
	}
}

func (g *gate) admits(r *http.Request) bool {
	cookie, err := r.Cookie(cookieName)
	return err == nil && same(cookie.Value, g.session)
}
