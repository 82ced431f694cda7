package store

import (
	"errors"

	"gorm.io/gorm"

	"github.com/sagabus/sagabus/persistence/model"
)

// FindAs runs a GORM query for models and converts each, with a function such as InstanceOf.
func FindAs[Model, Row any](query *gorm.DB, convert func(*Model) (Row, error)) ([]Row, error) {
	var models []Model
	err := query.Find(&models).Error
	if err != nil {
		return nil, err
	}
	rows := make([]Row, len(models))
	for i := range models {
		rows[i], err = convert(&models[i])
		if err != nil {
			return nil, err
		}
	}
	return rows, nil
}

// ReadID sets id from a model's field, in which nil is the zero ID.
func ReadID(id *ID, field []byte) error {
	if field == nil {
		return id.Scan(nil)
	}
	return id.Scan(field)
}

// InstanceOf decodes a row of instances.
func InstanceOf(m *model.Instance) (Instance, error) {
	row := Instance{
		Endpoint: m.Endpoint, Saga: m.Saga, Revision: m.Revision, Version: m.Version, Status: m.Status, Data: m.Data,
		Created: Instant(m.Created), Updated: Instant(m.Updated),
	}
	err := errors.Join(ReadID(&row.ID, m.ID), (&row.Meta).Scan(m.Meta))
	return row, err
}

// KeyOf decodes a row of keys.
func KeyOf(m *model.Key) (Key, error) {
	row := Key{
		Endpoint: m.Endpoint, Saga: m.Saga, KeyName: KeyName{m.Name, m.Value}, Revision: m.Revision, State: m.State,
		Ended: Instant(m.Ended), Outcome: m.Outcome, MessageID: m.MessageID, Expires: Instant(m.Expires),
	}
	err := errors.Join(ReadID(&row.ID, m.ID), ReadID(&row.Instance, m.Instance))
	return row, err
}

// ParkedOf decodes a row of parked.
func ParkedOf(m *model.Parked) (Parked, error) {
	row := Parked{
		Endpoint: m.Endpoint, Revision: m.Revision, State: m.State, User: m.Sender, Arrival: m.Arrival, Attempts: m.Attempts,
		Stage: Stage(m.Stage), Position: m.Position, Gate: m.Gate, Deaths: m.Deaths, Only: m.OnlySaga, Failures: m.Failures, Unsupported: Instant(m.Unsupported),
		Due: Instant(m.Due), Parked: Instant(m.Parked), Until: Instant(m.HeldUntil), Expires: Instant(m.Expires),
		MessageID: m.MessageID, Type: m.Type, Saga: m.Saga, KeyName: KeyName{m.KeyName, m.KeyValue}, Cause: m.Cause, Reason: m.Reason,
	}
	row.Body = m.Body
	err := errors.Join(
		ReadID(&row.ID, m.ID), ReadID(&row.Inbox, m.Inbox), ReadID(&row.KeyID, m.KeyID), ReadID(&row.Instance, m.Instance),
		ReadID(&row.Owner, m.Owner), ReadID(&row.Behind, m.Behind), (*Headers)(&row.Headers).Scan(m.Headers),
	)
	return row, err
}

// OutgoingOf decodes a row of the outbox.
func OutgoingOf(m *model.Outgoing) (Outgoing, error) {
	row := Outgoing{
		Endpoint: m.Endpoint, Due: Instant(m.Due), Created: Instant(m.Created), Scheduled: Instant(m.Scheduled),
		Refusals: m.Refusals, Refusal: m.Refusal,
	}
	row.Queue, row.Topic, row.Body = m.Queue, m.Topic, m.Body
	err := errors.Join(ReadID(&row.ID, m.ID), (*Headers)(&row.Headers).Scan(m.Headers))
	return row, err
}

// EntryOf decodes a row of history.
func EntryOf(m *model.Entry) (Entry, error) {
	row := Entry{
		Endpoint: m.Endpoint, Saga: m.Saga, Revision: m.Revision, At: Instant(m.At), MessageID: m.MessageID, Type: m.Type, Body: m.Body,
		Version: m.Version, Status: m.Status, Data: m.Data, Ending: m.Ending, Expires: Instant(m.Expires),
	}
	err := errors.Join(ReadID(&row.ID, m.ID), ReadID(&row.Instance, m.Instance), row.Sent.Scan(m.Sent))
	return row, err
}

// Bytes returns the headers as a model's field has them.
func (h Headers) Bytes() []byte {
	column, _ := h.Value() // it cannot fail
	return column.([]byte)
}
