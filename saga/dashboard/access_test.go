package dashboard_test

import (
	"context"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"strconv"
	"strings"
	"testing"

	"github.com/sagabus/sagabus/internal/testkit/opstest"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/internal/testkit/storetest"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/saga/admin"
	"github.com/sagabus/sagabus/saga/dashboard"
)

func TestItCannotBeBuiltWithoutADecisionOnAccess(t *testing.T) {
	_, err := dashboard.New(admin.New(nil), nil, dashboard.Config{})
	rig.Fails(t, err, "who may read and act")
	rig.Fails(t, dashboard.ServeLocal(t.Context(), admin.New(nil), dashboard.Local{}), "Access.Name")
}

func TestOnlyWhatIsAllowedIsOfferedOrDone(t *testing.T) {
	each(t, func(s *site, system *opstest.System) {
		s.failPayments(system, "1", "123")
		story, bulk := s.get("search?q=123"), s.get("messages").press("Discard all")

		s.access = dashboard.Access{Name: " ", May: dashboard.AllActions()}
		s.get("search?q=123").is(http.StatusForbidden).lacks("123")
		story.press("Retry").is(http.StatusForbidden)

		s.access = dashboard.Access{Name: "reader"}
		s.crawl("", func(v view) {
			if v.shows(); strings.Contains(v.main(), "./act") || strings.Contains(v.main(), "./bulk") {
				s.Errorf("%s offers a reader an action", v.at)
			}
		})
		for _, kind := range dashboard.AllActions() {
			s.post("act", "action="+string(kind)).is(http.StatusForbidden)
		}

		s.access = dashboard.Access{Name: "bob", May: []admin.Kind{admin.KindRetry}}
		bulk.press("Discard").is(http.StatusForbidden)
		s.get("audit").shows("No action")
		s.get("search?q=123").lacks("Delete", "Fire").press("Inspect").lacks("Discard", "Edit").press("Retry").shows("Retried by bob")
	})
}

func TestAnotherSiteCanNeitherActNorFrame(t *testing.T) {
	each(t, func(s *site, system *opstest.System) {
		s.failPayments(system, "1", "123")
		story, bulk := s.get("search?q=123"), s.get("messages").press("Retry all")
		for _, header := range []http.Header{{"Sec-Fetch-Site": {"cross-site"}}, {"Sec-Fetch-Site": {"same-site"}}, {"Origin": {"https://other.example"}}} {
			s.header = header
			story.press("Retry").is(http.StatusForbidden, "another site")
			bulk.press("Retry").is(http.StatusForbidden, "another site")
		}
		dead, err := s.ops.Messages(s.Context(), admin.MessageFilter{}, admin.Paging{})
		rig.Must(s, err)
		s.get("act?action=retry&id=" + rig.One(s, dead.Items).ID).shows("Go back")
		s.get("audit").shows("No action")
		for _, v := range []view{story, s.get("mistyped")} {
			rig.Contains(s, v.Header().Get("Content-Security-Policy"), "default-src 'none'", "frame-ancestors 'none'", "form-action 'self'")
			rig.Equal(s, "Cache-Control", v.Header().Get("Cache-Control"), "no-store")
		}
	})
}

func TestServeLocalAdmitsOnlyWhoeverOpenedItsLink(t *testing.T) {
	ops := admin.New(storetest.Open(t, testenv.SQLitePath(t), nil))
	ctx, stop := context.WithCancel(t.Context())
	announced, ended := make(chan string, 1), make(chan error, 1)
	local := dashboard.Local{Access: dashboard.Access{Name: "ada"}, Announce: func(link string) { announced <- link }}
	go func(local dashboard.Local) { ended <- dashboard.ServeLocal(ctx, ops, local) }(local)
	link, err := url.Parse(rig.Await(t, announced, "the link"))
	rig.Must(t, err)
	rig.Equal(t, "the host", link.Hostname(), "127.0.0.1")

	jar, err := cookiejar.New(nil)
	rig.Must(t, err)
	client := &http.Client{Jar: jar, Transport: &http.Transport{DisableKeepAlives: true}}
	get := func(address, host string, want int, cookies ...*http.Cookie) *url.URL {
		t.Helper()
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
		rig.Must(t, err)
		request.Host = host
		for _, cookie := range cookies {
			request.AddCookie(cookie)
		}
		response, err := client.Do(request)
		rig.Must(t, err)
		_, _ = io.Copy(io.Discard, response.Body)
		rig.Must(t, response.Body.Close())
		rig.Equal(t, "the status of "+address, response.StatusCode, want)
		return response.Request.URL
	}
	get("http://"+link.Host+"/", "", http.StatusForbidden)
	get(link.String()+"x", "", http.StatusForbidden)
	get(link.String(), "rebound.example:"+link.Port(), http.StatusForbidden)
	home := get(link.String(), "", http.StatusOK)
	rig.Equal(t, "the query after the exchange", home.RawQuery, "")
	rig.Equal(t, "the cookies for other programs", len(jar.Cookies(&url.URL{Scheme: "http", Host: "127.0.0.1", Path: "/"})), 0)

	cookie := rig.One(t, jar.Cookies(home))
	client.Jar = nil
	get(home.String(), "localhost:7070", http.StatusOK, cookie)
	get(home.String(), "rebound.example:"+link.Port(), http.StatusForbidden, cookie)
	get(home.String(), "", http.StatusForbidden)
	get(home.String(), "", http.StatusForbidden, &http.Cookie{Name: cookie.Name})

	local.Port, _ = strconv.Atoi(link.Port())
	rig.Fails(t, dashboard.ServeLocal(ctx, ops, local), "choose another port")
	stop()
	rig.Must(t, rig.Await(t, ended, "the end of serving"))
}
