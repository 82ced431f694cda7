package dashboard

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/sagabus/sagabus/internal/legible"
	"github.com/sagabus/sagabus/saga/admin"
)

type bulkQuestion struct {
	action
	List messageList
	// AsOf is when the messages were counted. The action takes none that were parked later.
	AsOf  string
	Paces []option
}

// bulk counts on a GET, and on a POST acts on no more than was counted. All that it needs to
// remember is in the form, so any process can take the answer.
func (v *visit) bulk() error {
	a, err := v.allowedAction()
	if err != nil {
		return err
	}
	if a.Kind != admin.KindRetry && a.Kind != admin.KindDiscard {
		return invalid("Only retry and discard can be done in bulk.")
	}
	p := page{Template: "bulk", Title: a.Button + " in bulk", Section: "messages"}
	if v.posted() {
		if err = v.takeBulk(a); err == nil {
			return nil
		}
		if p.Problem = refusalOf(err); p.Problem.Status >= http.StatusInternalServerError {
			return err
		}
	}
	filter, err := v.messageFilter()
	if err != nil {
		return err
	}
	filter.ParkedBy = v.Now
	l, err := v.groupMessages(filter)
	if err != nil {
		return err
	}
	p.Data = bulkQuestion{a, l, v.Now.UTC().Format(time.RFC3339Nano), v.paces(l.Count)}
	return v.show(p)
}

func (v *visit) paces(count int64) []option {
	var all []option
	for _, pace := range []int64{1, 10, 100, 1000} {
		takes := max(time.Second, time.Duration(count)*time.Second/time.Duration(pace))
		all = append(all, option{Value: strconv.FormatInt(pace, 10), Text: fmt.Sprintf("%s a second (takes %s)", legible.Number(pace), legible.Span(takes))})
	}
	chosen := "10"
	if v.Form.Has("pace") {
		chosen = v.Form.Get("pace")
	}
	return options(chosen, append(all, option{Value: "0", Text: "all at once"}))
}

// confirmed selects what the visitor was shown, less what has been dealt with since.
func (v *visit) confirmed() (*admin.Selection, error) {
	asOf, timeErr := time.Parse(time.RFC3339Nano, v.Form.Get("as-of"))
	count, countErr := strconv.Atoi(v.Form.Get("count"))
	if timeErr != nil || countErr != nil {
		return nil, invalid("The form did not say which messages you saw. Check the count, then confirm.")
	}
	filter, err := v.messageFilter()
	if err != nil {
		return nil, err
	}
	if filter.ParkedBy = asOf; !filter.ParkedAfter.IsZero() {
		filter.ParkedAfter = filter.ParkedAfter.Add(asOf.Sub(v.Now))
	}
	selection, err := v.ops.Select(v.r.Context(), filter)
	if err == nil && selection.Len() > count {
		return nil, conflict("More messages match than you confirmed. Check the new count, then confirm.")
	}
	return selection, err
}

func (v *visit) takeBulk(a action) (err error) {
	take, settings := v.ops.DiscardAll, admin.Bulk{}
	if a.Kind == admin.KindRetry {
		take = v.ops.RetryAll
		if settings.PerSecond, err = strconv.ParseFloat(v.Form.Get("pace"), 64); err != nil {
			return invalid("Choose a pace.")
		}
	}
	selection, err := v.confirmed()
	if err != nil {
		return err
	}
	// What was confirmed is carried through, even if the browser or a proxy tires of waiting.
	_ = http.NewResponseController(v.w).SetWriteDeadline(time.Time{}) // not every server has deadlines
	outcome, err := take(context.WithoutCancel(v.r.Context()), v.actor(), selection, settings)
	switch {
	case err != nil && outcome.Done > 0:
		return &refusal{http.StatusServiceUnavailable, "It stopped part way",
			fmt.Sprintf("%s of %s were done, and the rest are as they were: %v.", legible.Number(outcome.Done), legible.Counted(outcome.Selected, "message"), err)}
	case err != nil:
		return err
	case outcome.Done == 0:
		return conflict("The messages that you confirmed have all been dealt with since, or are being handled.")
	}
	return v.redirect(link("record", "id", outcome.ActionID, "of", v.Form.Get("count")))
}

// Skipped is how many of the messages that were just confirmed the action did not take.
func (v *visit) Skipped(done int64) int64 {
	confirmed, _ := strconv.ParseInt(v.Form.Get("of"), 10, 64)
	return max(0, confirmed-done)
}
