package main

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/sagabus/sagabus/internal/testkit/opsload"
	"github.com/sagabus/sagabus/internal/testkit/opstest"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/internal/testkit/storetest"
	"github.com/sagabus/sagabus/internal/testkit/testenv"
	"github.com/sagabus/sagabus/saga/admin"
)

func TestFromStatusToAPaidCase(t *testing.T) {
	each(t, func(sh shell, system *opstest.System) {
		sh.ok("status", "--check").has("Nothing needs attention")
		system.BankIsDown.Store(true)
		system.Send(opstest.Opened{Case: "123"}, opstest.Approved{Case: "123"})
		sh.until("bank 1 dead letter", "status").has("payouts payout paying 1")
		sh.exits(exitTrouble, "status", "--check")
		m := sh.deadLetters()[0]
		sh.ok("why", "123").has("payout case=123 at payouts", `dead letter at bank: pay case "123": the bank is down`,
			"deadline case.overdue", "case.approved paying bank.pay to bank", `"Notes": 0`, "sagactl retry "+m.ID)
		sh.ok("message", m.MessageID).has("State dead", `"Case": "123"`, "rbs2-msg-type bank.pay")
		sh.exits(exitNotFound, "why", "124").has("nothing is known")

		sh.exits(exitNotFound, "retry", m.ID, "mistyped")
		sh.ok("retry", m.ID, "--dry-run").has("would retry 1 message.")
		sh.ok("audit").has("No action")
		system.BankIsDown.Store(false)
		sh.ok("retry", m.ID, m.MessageID, "--as", "ada", "--note", "bank is back").has("Retried 1 message.")
		sh.until("closed for good", "why", "123").has("ada retry", "bank is back")
		sh.ok("history", "123").has("bank.paid paid (ended)")
		sh.exits(exitNotDone, "delete", "123", "--yes").has("is not live")
	})
}

func TestABulkChangeNeedsAFilterAndConsent(t *testing.T) {
	each(t, func(sh shell, system *opstest.System) {
		system.BankIsDown.Store(true)
		for i := range 3 {
			system.Send(opstest.Opened{Case: strconv.Itoa(i), Notify: "bank"})
		}
		system.SendRaw("junk", "case.opened", []byte("junk"))
		sh.until("3 bank - bank.pay", "dead").has("pay case …: the bank is down")
		sh.until("1 payouts - case.opened", "dead")
		cause := asJSON[[]admin.Cause](sh, "dead")[0].ID

		sh.exits(exitUsage, "discard", "--yes").has("--all")
		sh.exits(exitUsage, "discard", "--yes", "--state=dead").has("--all")
		sh.exits(exitUsage, "discard", "--yes", "--endpoint=bank", "--cause=").has("--cause is empty")
		sh.exits(exitUsage, "discard", "junk", "--all")
		sh.exits(exitNotFound, "discard", "--yes", "--endpoint=bnak").has(`"bank" "payouts"`)
		sh.exits(exitNotDone, "discard", "--all").has("discard 4 messages", "--yes")
		sh.typing("\n").exits(exitNotDone, "discard", "--all").has("Go on?", "nothing was changed")
		sh.ok("retry", "--cause", cause, "--rate=0.1", "--dry-run", "--yes").has("would retry 3 messages over 20s")
		if got := asJSON[admin.Outcome](sh, "discard", "--all", "--dry-run"); got != (admin.Outcome{Selected: 4}) || len(sh.deadLetters()) != 4 {
			sh.Fatalf("got %+v", got)
		}

		system.BankIsDown.Store(false)
		sh.typing("Y\r\n").ok("retry", "--cause", cause, "--rate=1000").has("Retried 3 messages", "The last is due")
		sh.until("No live instance", "instances")
		outcome := asJSON[admin.Outcome](sh, "discard", "--since=1d", "--yes")
		part := asJSON[admin.Page[admin.Action]](sh, "audit", "--part-of", outcome.ActionID).Items[0]
		sh.ok("audit").has("3 of the dead messages, cause " + cause)
		sh.ok("audit", part.ID).has("Action discard", "Body junk")
	})
}

func TestEditTakesAFileAsWindowsSavesIt(t *testing.T) {
	each(t, func(sh shell, system *opstest.System) {
		system.SendRaw("m", "case.opened", []byte(`{"Case":123}`))
		sh.until("mention it", "why", "123")
		if body := sh.ok("message", "m", "--body").text; body != `{"Case":123}` {
			sh.Fatalf("got %q", body)
		}
		file := filepath.Join(sh.TempDir(), "fixed.json")
		sh.exits(exitUsage, "edit", "m", "--file", file).has("read the new body")
		sh.exits(exitUsage, "edit", "m").has("--file")
		sh.exits(exitUsage, "edit", "m", "--file=-").has("empty")
		sh.typing("{'Case': 1}").exits(exitUsage, "edit", "m", "--file=-").has("line 1")
		rig.Must(sh, os.WriteFile(file, []byte("\uFEFF{\r\n  \"Case\": \"123\"\r\n}\r\n"), 0o600))
		sh.ok("edit", "m", "--file", file, "--header", "fixed=yes")
		sh.until("It is live", "why", "123")
		sh.ok("audit", asJSON[admin.Page[admin.Action]](sh, "audit").Items[0].ID, "--body").has(`{"Case":123}`)
	})
}

func TestInstancesAndTheOutboxAreMended(t *testing.T) {
	each(t, func(sh shell, system *opstest.System) {
		system.Send(opstest.Opened{Case: "1"}, opstest.Opened{Case: "2", Notify: "bnak"}, opstest.Opened{Case: "3", Notify: "bnak"})
		sh.until("2 refused messages", "status")
		sh.until("live", "why", "1")
		sh.exits(exitNotDone, "timeout", "fire", "1", "deadline").has(`fire the timeout "deadline" of payout case=1`)
		sh.exits(exitNotFound, "timeout", "fire", "1", "dedline", "-y")
		sh.exits(exitNotDone, "workflow", "cancel", "1", "-y").has("no workflow")
		sh.ok("timeout", "fire", "1", "deadline", "-y")
		sh.until(`status "expired"`, "why", "1")

		refused := func(key string) string { return asJSON[admin.Findings](sh, "why", key).Stories[0].Refused[0].ID }
		sh.ok("outbox", "list").has("payouts bank.pay bnak")
		sh.ok("outbox", "show", refused("2")).has(`"Case": "2"`)
		sh.ok("outbox", "resend", refused("2"), "--to", "bank")
		sh.until(`status "paid"`, "why", "2")
		sh.ok("outbox", "discard", refused("3"))
		sh.ok("timeout", "cancel", "3", "case.overdue", "-y")
		sh.ok("delete", "3", "--dry-run", "-y")
		sh.ok("why", "3").has("It is live", "cancelled the timeout deadline").lacks("Timeouts")
		sh.ok("delete", "3", "--close-keys", "-y")
		sh.ok("why", "3").has("deleted by an operator", "closed for good")
	})
}

func TestUsersTextCannotSteerTheTerminal(t *testing.T) {
	each(t, func(sh shell, system *opstest.System) {
		const text = "a\x1b[2J\r\n\tb\u009b\u202e\x7f%s"
		system.BankIsDown.Store(true)
		system.Send(opstest.Opened{Case: text, Notify: "bank"})
		system.SendRaw("m", "case.opened", []byte(text+"\xff"), text, text+"\xff")
		sh.until("bank 1 dead", "status")
		sh.until("payouts 1 dead", "status")
		sh = sh.typing("y\n")
		for _, args := range [][]string{
			{"why", text}, {"instances"}, {"dead"}, {"messages"}, {"message", "m"}, {"message", "m", "--body"}, {"history", text},
			{"delete", text, "--dry-run"}, {"timeout", "fire", text, text}, {"retry", "m", "--as", text, "--note", text}, {"audit"}, {text},
		} {
			for _, format := range []string{"--json=false", "--json"} {
				_, stdout, stderr := sh.run(append(args, format)...)
				all := stdout + stderr
				if all == "" || !utf8.ValidString(all) || strings.ContainsFunc(all, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }) {
					sh.Errorf("%q %s printed %q", args, format, all)
				}
			}
		}
		sh.ok("instances").has(`case=a\x1b[2J\r\n\tb\u009b\u202e\x7f%s`)
		if got := asJSON[admin.Findings](sh, "why", text).Stories[0].Key.Value; got != text {
			sh.Fatalf("JSON has the key as %q", got)
		}
	})
}

func TestEveryListingWorksOnAFilledStore(t *testing.T) {
	t.Parallel()
	testenv.EachDatabase(t, func(t *testing.T, address string) {
		sh, s := shell{TB: t, store: address}, storetest.Open(t, address, nil)
		rig.Must(t, opsload.Fill(t.Context(), s, opsload.Size{Instances: 1200, DeadLetters: 600}))
		for _, args := range listings(t, s) {
			sh.ok(args...)
		}
		sh.ok("status").has("payouts 840", "orders 2 stuck workflows")
		sh.ok("why", "12").has("Step charge waits for shipping.done", "[x] reserve (await) [>] charge (await) [ ] pack")
		for flag, want := range map[string]int{"--step=charge": 30, "--stuck": 2, "--saga=checkout": 240, "--older-than=29d 12h 30m": 20, "--status=": 0} {
			if got := asJSON[admin.Page[admin.Instance]](sh, "instances", "--limit=1000", flag).Items; len(got) != want {
				t.Errorf("%s lists %d, want %d", flag, len(got), want)
			}
		}
		first := asJSON[admin.Page[admin.Instance]](sh, "instances", "--newest", "--limit=7")
		sh.ok("instances", "--newest", "--limit=1", "--after", first.Next).has("case=1192 ", "There are more")
		sh.ok("__complete", "instances", "--saga", "").has("checkout payout shipping")
		sh.ok("completion", "bash").has("sagactl")
		sh.ok("retry", "--all", "--yes").has("250 of 600…", "Retried 600 messages")
	})
}

func TestAges(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"90s": 90 * time.Second, "2h30m": 150 * time.Minute, "7D": 168 * time.Hour, "1.5d": 36 * time.Hour, "1d 2h": 26 * time.Hour,
		"": 0, "7": 0, "0s": 0, "-1h": 0, "d": 0, "1w": 0, "1d-1h": 0, "300000d": 0,
	} {
		var got age
		if err := got.Set(text); time.Duration(got) != want || (err == nil) != (want != 0) {
			t.Errorf("%q is %v with error %v, want %v", text, time.Duration(got), err, want)
		}
	}
}

func TestADryRunRefusesAPaceThatTheRetryWould(t *testing.T) {
	each(t, func(sh shell, system *opstest.System) {
		system.Send(opstest.Noted{Case: "1"})
		sh.until("case.noted", "messages", "--state=held")
		for _, rate := range []string{"-1", "NaN", "1e-9"} {
			sh.exits(exitUsage, "retry", "--state=held", "--all", "--dry-run", "--rate="+rate).has("must be at least")
		}
	})
}

func TestAStepNamesItsKindOnce(t *testing.T) {
	var text strings.Builder
	(&printer{to: &text}).steps("", []admin.Step{
		{Name: "book", Kind: "send", Note: "send booked"}, {Name: "rest", Kind: "sleep", Note: "sleep"}, {Name: "tell", Kind: "send", Note: "publish told"},
	})
	rig.Equal(t, "the steps", text.String(), "[ ] book (send booked)\n[ ] rest (sleep)\n[ ] tell (send: publish told)\n")
}
