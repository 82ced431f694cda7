package browser

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

func TestTheKeyboardAloneFindsAndMendsAnUnpaidOrder(t *testing.T) {
	b := start(t)
	b.shows("7 dead letters at payments")
	// KeyEvent would type the slash even though the page has taken it as a shortcut.
	_, err := chromedp.Call(b.ctx, input.DispatchKeyEvent, input.DispatchKeyEventParams{Type: "keyDown", Key: "/", Text: "/"})
	check(t, err)
	b.follow(chromedp.KeyEvent("123" + kb.Enter))
	b.shows("payments.take is a dead letter at payments: charge order 123: the card gateway did not answer")
	if step := run(b, chromedp.Text(chromedp.CSS("[aria-current=step] b"))); step != "payment" {
		t.Fatalf("the step marked is %q", step)
	}
	for tabs := 0; run(b, chromedp.Evaluate[string]("document.activeElement.textContent")) != "Retry"; tabs++ {
		if b.do(chromedp.KeyEvent(kb.Tab)); tabs > 30 {
			t.Fatal("the Tab key does not reach Retry")
		}
	}
	b.follow(chromedp.KeyEvent(kb.Enter))
	b.await(`with status "completed"`) // the page refreshes itself
	b.shows("Retried by shopkeeper")

	b.prefer("light")
	light := b.background()
	b.do(chromedp.Click(chromedp.CSS("#theme")), chromedp.Reload())
	if b.background() == light {
		t.Error("the dark theme does not outlast a reload")
	}
}

func TestEditingAndBulkRetryNeedNoScript(t *testing.T) {
	b := start(t)
	_, err := chromedp.Call(b.ctx, emulation.SetScriptExecutionDisabled, emulation.SetScriptExecutionDisabledParams{Value: true})
	check(t, err)
	b.open("messages")
	b.await("orders.place", chromedp.Reload())
	b.press("Retry 7")
	b.shows("Retry 7 dead letters?")
	b.press("Retry 7 messages")
	b.shows("Retried 7 messages")
	b.open("search?q=127")
	b.await(`with status "completed"`, chromedp.Reload())

	b.open("messages")
	b.press("orders.place")
	b.press("Edit and retry")
	retype := func(old, with string) {
		area := chromedp.CSS("textarea")
		b.do(chromedp.SetValue(area, strings.Replace(run(b, chromedp.Value(area)), old, with, 1)))
		b.press("Edit and retry")
	}
	retype(`"35.00"`, "35 euros")
	b.shows("must be JSON")
	retype("35 euros", "3500")
	b.open("search?q=140")
	b.await(`with status "completed"`, chromedp.Reload())
}

// unlabelled counts the controls that a screen reader could not name.
const unlabelled = `[...document.querySelectorAll("a, button, select, textarea, input:not([type=hidden])")]
	.filter(e => !e.ariaLabel && !e.labels?.length && !(e.matches("a, button") && e.textContent.trim())).length`

func TestEveryPageFitsWideAndNarrowInLightAndDark(t *testing.T) {
	b := start(t)
	b.open("outbox")
	b.await("returns.booked", chromedp.Reload())
	for _, stop := range []struct {
		name, page string
		presses    []string
	}{
		{"overview", "", nil},
		{"story", "search?q=123", nil},
		{"stuck", "instances?stuck=1", []string{"128"}},
		{"ended", "search?q=129", nil},
		{"held", "search?q=130", nil},
		{"nothing-found", "search?q=" + strings.Repeat("9", 200), nil},
		{"instances", "instances", nil},
		{"dead-letters", "messages", nil},
		{"empty-audit", "audit", nil},
		{"message", "search?q=123", []string{"Inspect"}},
		{"edit", "messages", []string{"orders.place", "Edit"}},
		{"bulk", "messages", []string{"Retry all"}},
		{"delete", "search?q=123", []string{"Delete"}},
		{"outbox", "outbox", nil},
		{"outgoing", "outbox", []string{"Inspect"}},
		{"bulk-record", "messages", []string{"Discard all", "Discard"}},
		{"audit", "audit", nil},
		{"record", "audit", []string{"Discarded", "Discarded"}},
		{"error", "mistyped", nil},
	} {
		b.open(stop.page)
		for _, text := range stop.presses {
			b.press(text)
		}
		if n := run(b, chromedp.Evaluate[int](unlabelled)); n > 0 {
			t.Errorf("%s has %d controls with no name", stop.name, n)
		}
		for _, width := range []int64{375, 1360} {
			b.do(chromedp.EmulateViewport(width, 860))
			if run(b, chromedp.Evaluate[bool](`[document.documentElement, ...document.querySelectorAll(".card")].some(e => e.scrollWidth > e.clientWidth)`)) {
				t.Errorf("%s does not fit in %d pixels", stop.name, width)
			}
			backgrounds := map[string]bool{}
			for _, scheme := range []string{"dark", "light"} {
				b.prefer(scheme)
				backgrounds[b.background()] = true
				if folder := os.Getenv("SAGABUS_SCREENSHOTS"); folder != "" {
					name := filepath.Join(folder, fmt.Sprintf("%s-%d-%s.png", stop.name, width, scheme))
					check(t, os.WriteFile(name, run(b, chromedp.FullScreenshot(100)), 0o600))
				}
			}
			if len(backgrounds) != 2 {
				t.Errorf("%s looks the same in light and dark", stop.name)
			}
		}
	}
}
