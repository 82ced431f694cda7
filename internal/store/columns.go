package store

import (
	"database/sql/driver"
	"encoding/binary"
	"errors"
	"slices"
	"strconv"

	"github.com/sagabus/sagabus/transport"
)

// Two columns are lists of texts, each behind its length as a uvarint. JSON would not do for headers,
// which may hold any bytes, and for Meta it cost as much as the saga's own data.

var errDamaged = errors.New("a stored list of texts is damaged")

func appendTexts(column []byte, texts ...string) []byte {
	for _, text := range texts {
		column = append(binary.AppendUvarint(column, uint64(len(text))), text...)
	}
	return column
}

// splitTexts appends the texts of a column to into. They share one copy of it.
func splitTexts(column any, into []string) ([]string, error) {
	encoded, _ := column.([]byte)
	all := string(encoded)
	for at := 0; at < len(all); {
		length, width := binary.Uvarint(encoded[at:])
		if width <= 0 || length > uint64(len(all)-at-width) {
			return nil, errDamaged
		}
		at += width + int(length)
		into = append(into, all[at-int(length):at])
	}
	return into, nil
}

// Headers is a message's headers as a column: name, value, name, value.
type Headers map[string]string

// Value implements driver.Valuer.
func (h *Headers) Value() (driver.Value, error) {
	column := make([]byte, 0, transport.Message{Headers: *h}.Size()+4*len(*h))
	for name, value := range *h {
		column = appendTexts(column, name, value)
	}
	return column, nil
}

// Scan implements sql.Scanner.
func (h *Headers) Scan(column any) error {
	texts, err := splitTexts(column, make([]string, 0, 32))
	if err != nil || len(texts)%2 != 0 {
		return errDamaged
	}
	*h = make(Headers, len(texts)/2)
	for pair := range slices.Chunk(texts, 2) {
		(*h)[pair[0]] = pair[1]
	}
	return nil
}

// Meta is what the bus keeps with an instance for its own use. As a column, each item is a tag
// followed by its fields.
type Meta struct {
	Keys     []KeyName
	Timeouts []Timeout
	// Trace is the W3C traceparent that a message without one joins.
	Trace string
}

// A Timeout is pending for as long as its instance lists it.
type Timeout struct {
	// Token is the id of its message, and of its parked row once it has one.
	Token      ID
	Name, Type string
	Due        Instant
	// Prompt marks a workflow's next step, which is ready to run as soon as it is committed.
	Prompt bool

	// A small message is kept here, as a list of texts: the body, then each header's name and value.
	// If this is empty, the message is a Scheduled row.
	message string
}

const tagKey, tagTimeout, tagPrompt, tagMessage, tagTrace = "k", "t", "p", "m", "r"

// Encode returns the column.
func (m *Meta) Encode() []byte {
	column := make([]byte, 0, 320)
	for _, key := range m.Keys {
		column = appendTexts(column, tagKey, key.Name, key.Value)
	}
	for _, t := range m.Timeouts {
		tag := tagTimeout
		if t.Prompt {
			tag = tagPrompt
		}
		column = appendTexts(column, tag, string(t.Token[:]), t.Name, t.Type, strconv.FormatInt(int64(t.Due), 10))
		if t.message != "" {
			column = appendTexts(column, tagMessage, t.message)
		}
	}
	if m.Trace != "" {
		column = appendTexts(column, tagTrace, m.Trace)
	}
	return column
}

// Scan implements sql.Scanner.
func (m *Meta) Scan(column any) error {
	*m = Meta{}
	texts, err := splitTexts(column, make([]string, 0, 16))
	for len(texts) > 0 && err == nil {
		switch tag := texts[0]; {
		case tag == tagKey && len(texts) >= 3:
			m.Keys, texts = append(m.Keys, KeyName{texts[1], texts[2]}), texts[3:]
		case (tag == tagTimeout || tag == tagPrompt) && len(texts) >= 5 && len(texts[1]) == len(ID{}):
			var due int64
			due, err = strconv.ParseInt(texts[4], 10, 64)
			t := Timeout{Token: ID([]byte(texts[1])), Name: texts[2], Type: texts[3], Due: Instant(due), Prompt: tag == tagPrompt}
			m.Timeouts, texts = append(m.Timeouts, t), texts[5:]
		case tag == tagMessage && len(texts) >= 2 && len(m.Timeouts) > 0:
			m.Timeouts[len(m.Timeouts)-1].message, texts = texts[1], texts[2:]
		case tag == tagTrace && len(texts) >= 2:
			m.Trace, texts = texts[1], texts[2:]
		default:
			err = errDamaged
		}
	}
	return err
}
