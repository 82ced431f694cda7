package engine

import (
	"context"
	"log/slog"

	"github.com/sagabus/sagabus/internal/store"
)

// report counts and logs what has become of a job, once that is committed. Bodies and saga data are never logged.
func (m *Monitor) report(r result, now store.Instant) {
	name := r.job.plan.Name
	if r.timeoutDue != 0 {
		m.Count(Fired, name, now.Sub(r.timeoutDue))
	}
	if r.event != 0 {
		m.Count(r.event, name, 0)
	}
	for _, p := range r.parked {
		m.reportParked(p, name, r.setback)
	}
}

func (m *Monitor) reportParked(p *store.Parked, name string, why *setback) {
	event, level, text := Retried, slog.LevelWarn, "message failed and will be tried again"
	switch {
	case p.State == store.Held:
		event, level, text = Held, slog.LevelDebug, "message is held until an instance takes its key"
	case p.State == store.Late:
		event, level, text = Late, slog.LevelWarn, "message is late: "+p.Cause
	case p.State == store.Dead:
		event, level, text = Dead, slog.LevelError, "message is a dead letter"
	case p.State == store.Waiting:
		event, level, text = SteppedAside, slog.LevelDebug, "message steps aside and will be tried later"
	case p.Unsupported != 0:
		event, text = Postponed, "message waits for a build that supports it"
		if row := why.job.row.Load(); row != nil && row.Unsupported != 0 {
			level = slog.LevelDebug
		}
	case p.Attempts == 0:
		text = "message failed for good and goes to its failure handlers"
	}
	m.Count(event, name, 0)
	if !m.log.Enabled(context.Background(), level) {
		return
	}
	attrs := make([]slog.Attr, 0, 7)
	for _, attr := range [][2]string{{"type", p.Type}, {"id", p.MessageID}, {"saga", p.Saga}, {"key", p.Value}, {"parked", p.ID.String()}} {
		if attr[1] != "" {
			attrs = append(attrs, slog.String(attr[0], attr[1]))
		}
	}
	if why != nil {
		attrs = append(attrs, slog.Int("attempt", why.attempts), slog.String("error", LogText(why.err)))
	} else if p.State == store.Dead {
		attrs = append(attrs, slog.String("error", p.Cause))
	}
	m.log.LogAttrs(context.Background(), level, text, attrs...)
}

func (m *Monitor) reportDeaths(c store.CheckIn) {
	if c.Orphans > 0 {
		m.log.Warn("a process has died, and the messages that it had in hand will run again", "messages", c.Orphans)
	}
	for i := range c.Condemned {
		m.reportParked(&c.Condemned[i], "", nil)
	}
}
