package dashboard_test

import (
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"testing"

	"github.com/sagabus/sagabus/internal/testkit/opstest"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/internal/testkit/storetest"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
)

func TestAnEmptyStoreSaysWhatWillShow(t *testing.T) {
	t.Parallel()
	testenv.EachDatabase(t, func(t *testing.T, address string) {
		s := newSite(t, storetest.Open(t, address, nil))
		for page, words := range map[string]string{
			"": "No endpoint has run", "instances": "No instance is live", "messages": "No dead letters", "outbox": "Nothing is refused",
			"audit": "No action is on record", "search?q=+": "Find a case", "bulk?action=retry": "nothing to do",
		} {
			s.get(page).shows(words)
		}
		rig.Must(t, s.store.Close())
		s.get("").is(http.StatusServiceUnavailable, "The store did not answer")
		rig.Contains(t, s.log.String(), "a request failed")
	})
}

func TestListsAreFilteredAndPaged(t *testing.T) {
	each(t, func(s *site, system *opstest.System) {
		s.failPayments(system, "1", "unpaid")
		for i := range 51 {
			system.Send(opstest.Opened{Case: "c" + strconv.Itoa(i)}, opstest.Noted{Case: "unpaid"})
		}
		open := s.until("instances", "open 51").press("open 51").lacks("unpaid")
		rig.Equal(s, "the rows of the last page", strings.Count(open.press("Next page").shows("First page").text(), "payout open"), 1)
		open.press("paying 1").shows("unpaid")
		s.get("instances?older=1h").shows("No live instance matches")
		s.get("messages?endpoint=bnak").shows("No dead letter matches", "bnak")
		s.until("search?q=unpaid", `"Notes" : 51`).press("Earlier history").shows("case.opened")
	})
}

func TestTheChartAddsUpItsPeriod(t *testing.T) {
	each(t, func(s *site, system *opstest.System) {
		s.failPayments(system, "2", "1", "2")
		system.Stop() // which stores the counts
		for _, period := range []string{"15m", "1h", "6h", "24h"} {
			rig.Contains(s, s.get("").press(period).shows("4 handled 0 retried 2 dead").main(), `<rect class="dead"`)
		}
	})
}

func TestABadAddressGetsAPageThatSaysWhy(t *testing.T) {
	each(t, func(s *site, _ *opstest.System) {
		for page, words := range map[string]string{
			"?period=1y": "no period", "instance?id=7": "UUID", "message": "UUID", "outgoing?id=%00": "UUID", "record?id=%ff": "UUID", "history": "UUID",
			"messages?state=gone": "no state", "messages?within=soon": "no age", "instances?older=-1h": "no age", "audit?after=x": "start from the first",
			"bulk?action=retry&cause=%zz": "garbled", "bulk?action=edit": "Only retry and discard", "act?action=x": "no such action",
		} {
			s.get(page).is(http.StatusBadRequest, words)
		}
		s.get("search?q=%00%ff").shows("Nothing is known")
		s.get("mistyped").is(http.StatusNotFound, "no such page")
		s.post("audit", "").is(http.StatusMethodNotAllowed)
		s.post("act", "body="+strings.Repeat("x", 9<<20)).is(http.StatusRequestEntityTooLarge, "sagactl")
	})
}

func TestEveryLinkLeadsToAPageOnWhichUsersTextStaysText(t *testing.T) {
	const markup = `"><i id='x'></textarea>&q=#`
	each(t, func(s *site, system *opstest.System) {
		s.access.Name = markup
		s.failPayments(system, "2", markup+"\u202e", "plain")
		system.Send(opstest.Opened{Case: "astray", Notify: markup})
		system.SendRaw(markup, "case.opened", []byte(markup), markup, markup)
		system.SendRaw("binary", "case.opened", []byte("\x00\xff"+markup))
		system.SendRaw("long", "case.opened", []byte(strings.Repeat(markup, 20_000)))
		system.SendRaw("deep", "case.opened", []byte(strings.Repeat("[", 2000)+strings.Repeat("]", 2000)))
		s.until("messages", "Dead letters 6")
		s.until("outbox", "refused payouts")
		s.get("search?q=plain").press("Inspect").press("Discard").press("Discard", "note", markup).shows(markup)
		s.get("search?q=" + url.QueryEscape(markup+"\u202e")).shows("case " + markup + `\u202e paying`)

		routes := map[string]bool{}
		s.crawl("", func(v view) {
			routes[v.at.Path] = true
			if page := v.shows().Body.String(); strings.Contains(page, "<i id") || strings.Contains(page, "ZgotmplZ") || len(page) > 200<<10 {
				s.Errorf("%s has markup from a message, or all of a long one", v.at)
			}
		})
		rig.Equal(s, "the kinds of page reached", len(routes), 11)
	})
}

func TestItMountsAnywhere(t *testing.T) {
	s := newSite(t, storetest.Open(t, testenv.SQLitePath(t), nil))
	s.mux.Handle("/", s.pages)
	s.mux.Handle("/a/b/", http.StripPrefix("/a/b/", s.pages))
	s.mux.Handle("/c/", http.StripPrefix("/c", s.pages))
	s.mux.Handle("/c", http.StripPrefix("/c", s.pages))
	for first, prefix := range map[string]string{"/": "/", "/ops": "/ops/", "/a/b/": "/a/b/", "/c": "/c/"} {
		s.crawl(first, func(v view) {
			if rest, ok := strings.CutPrefix(v.shows().at.Path, prefix); !ok || strings.Contains(rest, "/") {
				t.Errorf("from %s, a link leads to %s", first, v.at)
			}
		})
	}
}

func TestPagesSayWhomAMessageReachesAndThatItWaitsItsTurn(t *testing.T) {
	each(t, func(s *site, system *opstest.System) {
		system.Send(opstest.Noted{Case: "1"})
		s.until("messages?state=held", "Held 1").press("case.noted").press("Edit and retry").shows("reaches only payout")
		system.Stop()
		rig.Must(s, s.store.DB().Exec(`UPDATE sagabus_parked SET state = 'waiting', failures = '[{}]'`).Error)
		s.get("search?q=1").shows("A message waits its turn")
		s.get("").shows("Retrying 0").press("1 message").shows("Waiting 1").press("case.noted").shows("runs the failure handler")
	})
}
