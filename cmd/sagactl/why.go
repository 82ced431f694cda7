package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sagabus/sagabus/internal/legible"
	"github.com/sagabus/sagabus/saga/admin"
)

func (a *app) why() *cobra.Command {
	cmd := &cobra.Command{
		Use: "why KEY|ID", Aliases: []string{"find", "show"}, Args: cobra.ExactArgs(1),
		Short: "Tell the whole story of a key, an instance or a message",
		Long: `Looks for the text as the value of every key of every saga, as an instance's id and as a
message's. It shows the live or ended instance, its timeouts and data, the messages that are
parked on their way to it or from it, its history, and what operators have done to it.`,
		Example: "  sagactl why 123\n  sagactl why '[\"acme\", 7]'   # a key with two parts",
	}
	return a.on(cmd, func(ctx context.Context, ops *admin.Client, args []string) error {
		found, err := ops.Find(ctx, args[0])
		if err == nil {
			err = a.show(found, func() { a.out.findings(found) })
		}
		if err == nil && found.IsEmpty() {
			return exitf(exitNotFound, "nothing is known of %q: no message with that key has been handled or parked, or its instance ended "+
				"before the retention period. Keys match whole, and case counts; `sagactl messages --contains` searches all dead letters", args[0])
		}
		return err
	})
}

func (p *printer) findings(found *admin.Findings) {
	gap := ""
	for _, s := range found.Stories {
		p.write(gap)
		p.story(s)
		gap = "\n\n"
	}
	section(p, "Parked messages with this id", found.Messages, p.messages)
	section(p, "Dead letters that led to no key, but mention it", found.Mentions, p.messages)
	section(p, "What operators did", found.Actions, p.actions)
}

func section[T any](p *printer, title string, items []T, show func(indent string, items []T)) {
	if len(items) > 0 {
		p.line("\n%s", title)
		show("  ", items)
	}
}

func keysText(keys ...admin.Key) string {
	var texts []string
	for _, key := range keys {
		if key.Name != "" {
			texts = append(texts, key.Name+"="+key.Value)
		}
	}
	return strings.Join(texts, " ")
}

func title(s admin.Story) string {
	if s.Saga == "" {
		return "instance " + s.InstanceID
	}
	return fmt.Sprintf("%s %s at %s", s.Saga, cmp.Or(keysText(s.Key), s.InstanceID), s.Endpoint)
}

// shownEntries is how much of its history a story shows.
const shownEntries = 15

func (p *printer) story(s admin.Story) {
	p.line("%s", title(s))
	for _, sentence := range s.Verdict {
		p.line("  %s", sentence)
	}
	switch i := s.Instance; {
	case i != nil:
		p.line("")
		p.fields("Instance", i.ID, "Keys", keysText(i.Keys...), "Started", p.moment(i.Started), "Changed", p.moment(i.Updated), "Trace", i.Trace)
		section(p, "Timeouts", i.Timeouts, func(indent string, all []admin.Timeout) {
			table(p, indent, "ID,NAME,TYPE,DUE", all, func(t admin.Timeout) []string { return []string{t.ID, t.Name, t.Type, p.moment(t.Due)} })
		})
	case s.Ending != nil:
		p.line("")
		p.fields("Instance", s.InstanceID, "Ended", p.moment(s.Ending.At), "On message", s.Ending.MessageID)
	}
	if section(p, "Parked messages", s.Messages, p.messages); s.MessageCount > len(s.Messages) {
		p.line("  and %s before these", legible.Counted(s.MessageCount-len(s.Messages), "message"))
	}
	section(p, "Refused by the transport", s.Refused, p.refused)
	if s.Workflow != nil {
		section(p, "Steps", s.Workflow.Steps, p.steps)
	}
	entries := slices.Clone(s.History.Items[:min(len(s.History.Items), shownEntries)])
	slices.Reverse(entries)
	if section(p, "History", entries, p.entries); len(entries) < len(s.History.Items) {
		p.line("  Earlier entries: sagactl history %s", s.InstanceID)
	}
	section(p, "What operators did", s.Actions, p.actions)
	switch {
	case s.Workflow != nil:
		p.line("\nState")
		p.body(admin.Body{Text: string(s.Workflow.State)})
	case s.Instance != nil:
		p.line("\nData")
		p.body(admin.Body{Text: string(s.Instance.Data)})
	}
	section(p, "Next", suggestions(s), p.grid)
}

func suggestions(s admin.Story) (rows [][]string) {
	if at := slices.IndexFunc(s.Messages, func(m admin.Message) bool { return m.State == admin.Dead }); at >= 0 {
		rows = append(rows, []string{"sagactl message " + s.Messages[at].ID, "read the dead letter"}, []string{"sagactl retry " + s.Messages[at].ID, "once its cause is mended"})
	}
	if len(s.Refused) > 0 {
		rows = append(rows, []string{"sagactl outbox show " + s.Refused[0].ID, "read the refused message"})
	}
	if s.Workflow != nil && s.Workflow.CanRetry {
		rows = append(rows, []string{"sagactl workflow retry " + s.InstanceID, "once the obstacle is gone"})
	}
	return rows
}

var markSigns = map[string]string{"finished": "[x]", "current": "[>]", "open": "[.]", "interrupted": "[!]"}

func (p *printer) steps(indent string, steps []admin.Step) {
	for _, s := range steps {
		if s.NoReturn {
			p.line("%s--- point of no return", indent)
		}
		about := cmp.Or(s.Note, s.Kind)
		if first, _, _ := strings.Cut(about, " "); first != s.Kind {
			about = s.Kind + ": " + about
		}
		if s.Pass > 0 {
			about += strings.TrimSuffix(fmt.Sprintf(", pass %d of %d", s.Pass, s.Passes), " of 0")
		}
		p.line("%s%s %s (%s)", indent, cmp.Or(markSigns[s.Mark], "[ ]"), s.Name, about)
		for _, b := range s.Branches {
			inner := indent + "    "
			if b.Name != "" && len(b.Steps) > 0 {
				p.line("%s%s:", inner, b.Name)
				inner += "  "
			}
			p.steps(inner, b.Steps)
		}
	}
}
