package dashboard

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sagabus/sagabus/internal/legible"
	"github.com/sagabus/sagabus/saga/admin"
)

// An option is one of a select element's.
type option struct {
	Value, Text string
	Selected    bool
}

// options always has the chosen value, so that a form never shows a wider filter than is in force.
func options(chosen string, all []option) []option {
	at := slices.IndexFunc(all, func(o option) bool { return o.Value == chosen })
	if at < 0 {
		return append(all, option{chosen, chosen, true})
	}
	all[at].Selected = true
	return all
}

// Ages returns the options of a parameter that is an age.
func (v *visit) Ages(name string) []option {
	all := []option{{Text: "any"}}
	for _, age := range [][2]string{{"5m", "5 minutes"}, {"1h", "an hour"}, {"6h", "6 hours"}, {"24h", "a day"}, {"168h", "a week"}, {"720h", "30 days"}} {
		all = append(all, option{Value: age[0], Text: age[1]})
	}
	return options(v.Form.Get(name), all)
}

func (v *visit) age(name string) (time.Duration, error) {
	age, err := time.ParseDuration(cmp.Or(v.Form.Get(name), "0"))
	if err != nil || age < 0 {
		return 0, invalid("%q is no age; give one such as 15m or 48h.", legible.Cut(v.Form.Get(name), 20))
	}
	return age, nil
}

type instanceList struct {
	Endpoints []admin.Endpoint
	Page      admin.Page[admin.Instance]
}

func (v *visit) instances() (err error) {
	get := v.Form.Get
	filter := admin.InstanceFilter{
		Endpoint: get("endpoint"), Saga: get("saga"), Step: strings.TrimSpace(get("step")), Stuck: get("stuck") != "", NewestFirst: get("order") == "newest",
	}
	if filter.Step != "" {
		// A step that is typed takes the place of a status that was picked.
		v.Form.Del("status")
		v.Form.Del("unlabelled")
	}
	if get("status") != "" || get("unlabelled") != "" {
		filter.Status = new(get("status"))
	}
	if filter.OlderThan, err = v.age("older"); err != nil {
		return err
	}
	var l instanceList
	if l.Page, err = v.ops.Instances(v.r.Context(), filter, v.paging()); err != nil {
		return err
	}
	status, err := v.ops.Status(v.r.Context())
	if err != nil {
		return err
	}
	l.Endpoints = status.Endpoints
	return v.show(page{Template: "instances", Title: "Instances", Section: "instances", Data: l})
}

// A shelf is the page of one state of parked messages.
type shelf struct {
	State               admin.State
	Title, Thing, About string
}

var shelves = []shelf{
	{admin.Dead, "Dead letters", "dead letter", "Handling failed for good. They are kept whole until you retry or discard them."},
	{admin.Retrying, "Retrying", "retrying message", "These will be tried again when they are due."},
	{admin.Held, "Held", "held message", "These came before their instance, and wait for it to start."},
	{admin.Waiting, "Waiting", "waiting message", "These wait their turn, behind an earlier message or for a free handler."},
	{admin.Late, "Late", "late message", "These came after their instance had ended, and were not handled."},
}

// maxCauses is how many groups a page shows. A filter brings the rest into view.
const maxCauses = 30

// A messageList is the parked messages that the form's filter picks.
type messageList struct {
	shelf
	filter  admin.MessageFilter
	Shelves []shelf
	Count   int64
	Causes  []admin.Cause
	// OtherCauses counts the groups beyond maxCauses.
	OtherCauses int64
	Endpoints   []option
	Page        admin.Page[admin.Message]
}

// IsFiltered reports whether more than the state narrows the list.
func (l messageList) IsFiltered() bool { return l.filter != admin.MessageFilter{State: l.State} }

func (v *visit) messageFilter() (admin.MessageFilter, error) {
	get := v.Form.Get
	filter := admin.MessageFilter{
		State: cmp.Or(admin.State(get("state")), admin.Dead), Endpoint: get("endpoint"), Saga: get("saga"),
		Cause: get("cause"), Contains: strings.TrimSpace(get("contains")),
	}
	within, err := v.age("within")
	if within > 0 {
		filter.ParkedAfter = v.Now.Add(-within)
	}
	return filter, err
}

func (v *visit) groupMessages(filter admin.MessageFilter) (messageList, error) {
	causes, err := v.ops.Causes(v.r.Context(), filter)
	if err != nil {
		return messageList{}, err
	}
	l := messageList{filter: filter, Shelves: shelves, Causes: causes[:min(len(causes), maxCauses)], OtherCauses: int64(max(0, len(causes)-maxCauses))}
	l.shelf = shelves[slices.IndexFunc(shelves, func(s shelf) bool { return s.State == filter.State })] // Causes has checked the state
	for _, c := range causes {
		l.Count += c.Count.Count
	}
	return l, nil
}

func (v *visit) messages() error {
	filter, err := v.messageFilter()
	if err != nil {
		return err
	}
	// With a text to look for, each of the two reads every body.
	var l messageList
	var rows admin.Page[admin.Message]
	var reads errgroup.Group
	reads.Go(func() (err error) {
		l, err = v.groupMessages(filter)
		return err
	})
	reads.Go(func() (err error) {
		rows, err = v.ops.Messages(v.r.Context(), filter, v.paging())
		return err
	})
	if err := reads.Wait(); err != nil {
		return err
	}
	l.Page = rows
	names, err := v.ops.Names(v.r.Context())
	if err != nil {
		return err
	}
	l.Endpoints = []option{{Text: "all"}}
	for _, name := range slices.Sorted(maps.Keys(names)) {
		l.Endpoints = append(l.Endpoints, option{Value: name, Text: name})
	}
	l.Endpoints = options(filter.Endpoint, l.Endpoints)
	return v.show(page{Template: "messages", Title: l.Title, Section: "messages", Data: l})
}

func (v *visit) message() error {
	m, err := v.ops.Message(v.r.Context(), v.Form.Get("id"))
	if err != nil {
		return err
	}
	return v.show(page{Template: "message", Title: cmp.Or(m.Type, "Message"), Section: "messages", Data: m})
}

func (v *visit) outbox() error {
	refused, err := v.ops.Refused(v.r.Context(), v.Form.Get("endpoint"), v.paging())
	if err != nil {
		return err
	}
	return v.show(page{Template: "outbox", Title: "Refused messages", Section: "outbox", Live: true, Data: refused})
}

func (v *visit) outgoing() error {
	o, err := v.ops.Outgoing(v.r.Context(), v.Form.Get("id"))
	if err != nil {
		return err
	}
	return v.show(page{Template: "outgoing", Title: o.Type, Section: "outbox", Data: o})
}

func (v *visit) audit() error {
	records, err := v.ops.Actions(v.r.Context(), "", v.paging())
	if err != nil {
		return err
	}
	return v.show(page{Template: "audit", Title: "Audit trail", Section: "audit", Data: records})
}

// A record is one action, with its messages if it was done in bulk.
type record struct {
	*admin.Action
	Parts admin.Page[admin.Action]
}

func (v *visit) record() (err error) {
	var r record
	if r.Action, err = v.ops.Action(v.r.Context(), v.Form.Get("id")); err != nil {
		return err
	}
	if r.Count > 0 {
		if r.Parts, err = v.ops.Actions(v.r.Context(), r.ID, v.paging()); err != nil {
			return err
		}
	}
	return v.show(page{Template: "record", Title: "Audit record", Section: "audit", Data: r})
}
