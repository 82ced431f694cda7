package store

import (
	"database/sql/driver"
	"encoding/binary"
	"errors"

	"github.com/sagabus/sagabus/transport"
)

// Headers is a message's headers as a column: each name and value behind its length as a uvarint.
// JSON would not do, as headers may hold any bytes.
type Headers map[string]string

// Value implements driver.Valuer.
func (h *Headers) Value() (driver.Value, error) {
	encoded := make([]byte, 0, transport.Message{Headers: *h}.Size()+4*len(*h))
	for name, value := range *h {
		encoded = append(binary.AppendUvarint(encoded, uint64(len(name))), name...)
		encoded = append(binary.AppendUvarint(encoded, uint64(len(value))), value...)
	}
	return encoded, nil
}

// Scan implements sql.Scanner.
func (h *Headers) Scan(column any) error {
	encoded, _ := column.([]byte)
	text := string(encoded) // one copy, which all names and values share
	*h = make(Headers, 12)
	for at := 0; at < len(text); {
		var pair [2]string
		for i := range pair {
			length, width := binary.Uvarint(encoded[at:])
			if width <= 0 || length > uint64(len(text)-at-width) {
				return errors.New("stored headers are damaged")
			}
			at += width + int(length)
			pair[i] = text[at-int(length) : at]
		}
		(*h)[pair[0]] = pair[1]
	}
	return nil
}
