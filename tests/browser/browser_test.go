// Package browser drives the dashboard of the order sample in headless Chromium. It is a module
// of its own, to keep the driver out of users' builds.
//
// With SAGABUS_SCREENSHOTS set to a folder, it leaves there a picture of every page in every look.
package browser

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
)

const patience = time.Minute

// A browser is one tab on a running sample.
type browser struct {
	*testing.T
	ctx context.Context
	// home is the address of the overview.
	home string
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// program is the order sample, which the first test to need it builds.
var (
	program string
	build   = sync.OnceValues(func() ([]byte, error) {
		return exec.Command("go", "build", "-C", "../..", "-o", program, "./samples/order").CombinedOutput()
	})
)

func TestMain(m *testing.M) {
	folder, err := os.MkdirTemp("", "browser")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(folder) }()
	program = filepath.Join(folder, "order")
	m.Run()
}

// startSample runs `order -dashboard`, and returns the link that it prints.
func startSample(t *testing.T) string {
	if out, err := build(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	sample := exec.Command(program, "-dashboard")
	sample.Stderr = os.Stderr
	out, err := sample.StdoutPipe()
	check(t, err)
	check(t, sample.Start())
	t.Cleanup(func() {
		check(t, sample.Process.Signal(os.Interrupt))
		check(t, sample.Wait())
	})
	defer time.AfterFunc(patience, func() { _ = sample.Process.Kill() }).Stop()
	for lines := bufio.NewScanner(out); lines.Scan(); {
		if link := strings.TrimSpace(lines.Text()); strings.HasPrefix(link, "http://") {
			return link
		}
	}
	t.Fatal("the sample printed no link")
	return ""
}

func start(t *testing.T) *browser {
	chromium, err := exec.LookPath("chromium")
	if err != nil && os.Getenv("SAGABUS_REQUIRE_SERVERS") != "1" {
		t.Skip("chromium is not on PATH; on Debian, apt-get install chromium")
	}
	check(t, err)
	link := startSample(t)

	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(chromium), chromedp.DisableGPU, chromedp.StartTimeout(patience),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	ctx, stop := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(stop)
	ctx, closeTab := chromedp.NewContext(ctx)
	console, watched := chromedp.Console(ctx), make(chan struct{})
	go func() {
		defer close(watched)
		// Breaches of the content security policy and faults of the script show here.
		for message, err := range console {
			if err != nil {
				return
			}
			if message.Source != "network" {
				t.Errorf("the console says: %s", message.Text)
			}
		}
	}()
	t.Cleanup(func() {
		closeTab()
		<-watched
	})

	b := &browser{T: t, ctx: ctx}
	b.do(chromedp.EmulateViewport(1360, 860), chromedp.Navigate(link))
	b.home = run(b, chromedp.Location())
	if strings.Contains(b.home, "token") {
		t.Fatalf("the token stays in the address %s", b.home)
	}
	return b
}

func run[T any](b *browser, action chromedp.Action[T]) T {
	b.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	result, err := chromedp.Run(ctx, action)
	check(b.T, err)
	return result
}

func (b *browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.Helper()
	run(b, chromedp.Steps(steps...))
}

func (b *browser) open(page string) {
	b.Helper()
	b.do(chromedp.Navigate(b.home + page))
}

// follow takes steps that lead to another page, and waits for it.
func (b *browser) follow(steps ...chromedp.Action[chromedp.Void]) {
	b.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	_, err := chromedp.RunResponse(ctx, steps...)
	check(b.T, err)
}

// press clicks the first link or button of the page's content whose text begins so.
func (b *browser) press(text string) {
	b.Helper()
	b.follow(chromedp.Click(fmt.Sprintf(`(//main//*[self::a or self::button][starts-with(normalize-space(), %q)])[1]`, text)))
}

func (b *browser) text() string {
	b.Helper()
	return strings.Join(strings.Fields(run(b, chromedp.Evaluate[string]("document.body.innerText"))), " ")
}

func (b *browser) shows(all ...string) {
	b.Helper()
	for _, words := range all {
		if text := b.text(); !strings.Contains(text, words) {
			b.Fatalf("want %q in:\n%s", words, text)
		}
	}
}

// await waits until the page shows the words, taking the steps before each look.
func (b *browser) await(words string, steps ...chromedp.Action[chromedp.Void]) {
	b.Helper()
	tick := time.NewTicker(100 * time.Millisecond)
	defer tick.Stop()
	for limit := time.Now().Add(patience); time.Now().Before(limit) && !strings.Contains(b.text(), words); <-tick.C {
		b.do(steps...)
	}
	b.shows(words)
}

func (b *browser) prefer(scheme string) {
	b.Helper()
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
	})
	check(b.T, err)
}

func (b *browser) background() string {
	b.Helper()
	return run(b, chromedp.Evaluate[string]("getComputedStyle(document.body).backgroundColor"))
}
