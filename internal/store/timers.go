package store

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/sqldb"
	"github.com/sagabus/sagabus/transport"
)

// Timeouts and the ends of holds never leave the store. To put them behind the events that came in
// time, a process sends a marker through the endpoint's queue. Once that arrives, all that was due
// when it was sent may fire.

// The headers of a timeout, beside its id and type.
const (
	// HeaderSaga keeps a message from every handler but those of the named saga.
	HeaderSaga = "sagabus-saga"
	// HeaderTimeoutOf makes a message a timeout of the named instance. Its id is the token.
	HeaderTimeoutOf = "sagabus-timeout-of"
)

// TypeMarker is the type of a marker. Its id is that of its row.
const TypeMarker = "sagabus.marker"

// An instance's row holds the messages of up to maxInline timeouts, of up to inlineBytes each.
const (
	maxInline   = 16
	inlineBytes = 2 << 10
)

// Keep puts the timeout's message in it, less the headers that the instance can tell.
func (t *Timeout) Keep(m transport.Message) {
	texts := appendTexts(make([]byte, 0, 192), string(m.Body))
	for name, value := range m.Headers {
		if name != transport.HeaderID && name != transport.HeaderType && name != HeaderSaga && name != HeaderTimeoutOf {
			texts = appendTexts(texts, name, value)
		}
	}
	t.message = string(texts)
}

// Message returns the message of a timeout that is kept in its instance's row, and false for another.
func (i *Instance) Message(t Timeout) (transport.Message, bool) {
	texts, err := splitTexts([]byte(t.message), nil)
	if err != nil || len(texts)%2 != 1 {
		return transport.Message{}, false
	}
	headers := map[string]string{
		transport.HeaderID: t.Token.String(), transport.HeaderType: t.Type, HeaderSaga: i.Saga, HeaderTimeoutOf: i.ID.String(),
	}
	for pair := range slices.Chunk(texts[1:], 2) {
		headers[pair[0]] = pair[1]
	}
	return transport.Message{Headers: headers, Body: []byte(texts[0])}, true
}

// nextTimeout returns when the first timeout that is due after a given time is to fire.
func (m *Meta) nextTimeout(after Instant) (next Instant) {
	for _, t := range m.Timeouts {
		if !t.Prompt && t.Due > after {
			next = Earliest(next, t.Due)
		}
	}
	return next
}

// SendMarker records a new marker, and puts it in the endpoint's outbox.
func (s *Store) SendMarker(ctx context.Context, endpoint string) error {
	return s.db.Write(ctx, func(tx *sqldb.Tx) error {
		now, err := s.ReadClock(tx)
		if err != nil {
			return err
		}
		id := sqldb.NewID()
		if _, err := tx.Exec("INSERT INTO {markers} (id, endpoint, sent) VALUES (?, ?, ?)", id, endpoint, int64(now)); err != nil {
			return err
		}
		marker := transport.Message{Headers: map[string]string{transport.HeaderID: id.String(), transport.HeaderType: TypeMarker}, Body: []byte("{}")}
		return s.Enqueue(tx, endpoint, &Outgoing{ID: id, Due: Immediately, Outgoing: transport.Outgoing{Queue: endpoint, Message: marker}})
	})
}

// fireRows is how many instances, and how many holds, one transaction takes.
const fireRows = 500

// Fired is what a call of Fire has done.
type Fired struct {
	// Expired has the held messages that are now dead letters.
	Expired []Parked
	// More is set if Fire is to be called again.
	More bool
}

// Fire acts on some of what was due when the newest of the markers was sent: timeouts join their
// instances' lines, and held messages become dead letters. A marker that the store does not have does nothing.
func (s *Store) Fire(ctx context.Context, endpoint string, markers []ID) (Fired, error) {
	var fired Fired
	err := s.db.Write(ctx, func(tx *sqldb.Tx) error {
		var through Instant
		err := tx.Each([]any{&through}, nil, "SELECT coalesce(max(sent + 0), 0) FROM {markers} WHERE id {in} AND endpoint || '' = ?", markers, endpoint)
		if err != nil || through == 0 {
			return err
		}
		if fired, err = s.endHolds(tx, endpoint, through); err != nil {
			return err
		}
		more, err := s.fireTimeouts(tx, endpoint, through)
		fired.More = fired.More || more
		if err != nil || fired.More {
			return err
		}
		_, err = tx.Exec("DELETE FROM {markers} WHERE id IN (SELECT id FROM {markers} WHERE endpoint = ? AND sent <= ? {skip locked})", endpoint, int64(through))
		return err
	})
	if err != nil {
		return Fired{}, err
	}
	return fired, nil
}

// fireTimeouts leaves the instances' revisions alone, so that a running handler loses nothing. A timeout
// stays listed until it is handled; if it is fired again meanwhile, it has a row already.
func (s *Store) fireTimeouts(tx *sqldb.Tx, endpoint string, through Instant) (more bool, err error) {
	var instance Instance
	var ids []ID
	var next []int64
	var due []*Parked
	err = tx.Each([]any{&instance.ID, &instance.Saga, &instance.Meta}, func() {
		if len(due) >= fireRows {
			more = true
			return
		}
		ids, next = append(ids, instance.ID), append(next, int64(instance.nextTimeout(through)))
		for _, t := range instance.Timeouts {
			if !t.Prompt && t.Due <= through {
				message, _ := instance.Message(t)
				due = append(due, s.timeoutRow(endpoint, &instance, t, message))
			}
		}
	}, "SELECT id, saga, meta FROM {instances} WHERE endpoint = ? AND due > 0 AND due <= ? ORDER BY due LIMIT ? {skip locked}",
		endpoint, int64(through), fireRows)
	if err != nil || len(ids) == 0 {
		return false, err
	}
	if err := sqldb.UpdateEach(tx, "{instances}", ids, next, "due = {value}"); err != nil {
		return false, err
	}

	states := map[ID]string{}
	var id ID
	var state string
	if err := tx.Each([]any{&id, &state}, func() { states[id] = state }, "SELECT id, state FROM {parked} WHERE id {in}", each(due, parkedID)); err != nil {
		return false, err
	}
	// One with neither a message nor a row was in the queue when the schema was at version 1.
	due = slices.DeleteFunc(due, func(p *Parked) bool {
		return states[p.ID] != Scheduled && (states[p.ID] != "" || p.Headers == nil)
	})
	slices.SortStableFunc(due, func(a, b *Parked) int { return cmp.Compare(a.Due, b.Due) })
	first, err := newBlock(tx)
	if err != nil {
		return false, err
	}
	for i, p := range due {
		p.Revision, p.State, p.Cause, p.Lines, p.Position = 1, Waiting, WaitsItsTurn, []ID{p.Instance}, first+int64(i)
		if states[p.ID] != Scheduled {
			continue
		}
		// Its body stays where it is, as no write to a parked row replaces that.
		if err := tx.Each([]any{(*Headers)(&p.Headers)}, nil, "SELECT headers FROM {parked} WHERE id = ?", p.ID); err != nil {
			return false, err
		}
	}
	return more || len(ids) == fireRows, wait(tx, due)
}

func (s *Store) timeoutRow(endpoint string, instance *Instance, t Timeout, message transport.Message) *Parked {
	return &Parked{
		Message: message, ID: t.Token, Endpoint: endpoint, State: Scheduled, Stage: Recorded,
		Arrival: s.Stamp(), Parked: s.Now(), Due: t.Due, Saga: instance.Saga, Instance: instance.ID,
	}
}

// HoldEnded is the cause of a held message that has become a dead letter.
const HoldEnded = "no instance took its key within the hold time"

// holdExtension is added to a hold that ends while a message that may take its key still waits in the store.
const holdExtension = time.Minute

func (s *Store) endHolds(tx *sqldb.Tx, endpoint string, through Instant) (Fired, error) {
	var id ID
	var until, latest Instant
	var keyIsAwaited bool
	var ending, extended []ID
	err := tx.Each([]any{&id, &until, &keyIsAwaited}, func() {
		latest = max(latest, until)
		if keyIsAwaited {
			extended = append(extended, id)
		} else {
			ending = append(ending, id)
		}
	}, `SELECT id, held_until, (SELECT position FROM {lines} WHERE line = p.key_id ORDER BY position LIMIT 1) IS NOT NULL FROM {parked} p
		WHERE endpoint = ? AND held_until > 0 AND held_until <= ? ORDER BY held_until LIMIT ? {skip locked}`, endpoint, int64(through), fireRows)
	if err != nil || latest == 0 {
		return Fired{}, err
	}
	// A message in another line, which came in time and has yet to get a slot, may set the key too.
	earlier, err := selectIDs(tx, `SELECT id FROM {parked} WHERE endpoint = ? AND due > 0 AND due <= ?
		AND state || '' = 'waiting' AND stage = ? AND parked <= ? LIMIT 1`, endpoint, int64(s.Now()), int64(Admitted), int64(latest))
	if err != nil {
		return Fired{}, err
	}
	fired := Fired{More: len(ending)+len(extended) == fireRows}
	if len(earlier) > 0 {
		ending, extended = nil, append(extended, ending...)
	}
	if _, err := tx.Exec("UPDATE {parked} SET held_until = ? WHERE id {in}", int64(s.Now().Add(holdExtension)), extended); err != nil {
		return Fired{}, err
	}
	p := Parked{State: Dead, Cause: HoldEnded}
	err = tx.Each([]any{&p.ID, &p.MessageID, &p.Type, &p.Saga, &p.Value}, func() { fired.Expired = append(fired.Expired, p) },
		`UPDATE {parked} SET state = 'dead', revision = revision + 1, parked = held_until, held_until = 0, position = 0, cause = ?
		WHERE id {in} RETURNING id, message_id, type, saga, key_value`, HoldEnded, ending)
	return fired, err
}
