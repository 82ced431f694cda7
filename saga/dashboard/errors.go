package dashboard

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/sagabus/sagabus/saga/admin"
)

// A refusal is an error as a page shows it.
type refusal struct {
	Status      int
	Title, Text string
}

func (r *refusal) Error() string { return r.Text }

func invalid(format string, args ...any) *refusal {
	return &refusal{http.StatusBadRequest, "That cannot be done as asked", fmt.Sprintf(format, args...)}
}

func conflict(format string, args ...any) *refusal {
	return &refusal{http.StatusConflict, "Nothing was changed", fmt.Sprintf(format, args...)}
}

func refusalOf(err error) *refusal {
	if own, ok := errors.AsType[*refusal](err); ok {
		return own
	}
	text := sentence(err.Error())
	switch {
	case errors.Is(err, admin.ErrInvalid):
		return invalid("%s", text)
	case errors.Is(err, admin.ErrConflict):
		return conflict("%s", text)
	case errors.Is(err, admin.ErrNotFound):
		return &refusal{http.StatusNotFound, "It is not here", text + " It may have been dealt with already."}
	default:
		return &refusal{http.StatusServiceUnavailable, "The store did not answer", text}
	}
}

// report logs an error unless it is the visitor's doing, and words it for the page.
func (v *visit) report(err error) *refusal {
	r := refusalOf(err)
	if r.Status >= http.StatusInternalServerError && v.r.Context().Err() == nil {
		v.Logger.ErrorContext(v.r.Context(), "dashboard: a request failed", "page", v.route, "error", err)
	}
	return r
}

func (v *visit) fail(err error) {
	r := v.report(err)
	if err := v.show(page{Template: "error", Title: r.Title, Problem: r}); err != nil {
		http.Error(v.w, r.Title, r.Status)
	}
}
