package engine

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/sagabus/sagabus/transport"
)

// weigh returns what a message counts for in memory, where a handler has it unpacked.
func weigh(m transport.Message) int {
	if m.Headers[transport.HeaderContentEncoding] == "" {
		return m.Size()
	}
	body, _ := Unpack(m) // routing reports the error
	return m.Size() + len(body)
}

// Unpack returns a message's body without its content encoding.
func Unpack(m transport.Message) ([]byte, error) {
	switch encoding := m.Headers[transport.HeaderContentEncoding]; strings.ToLower(encoding) {
	case "":
		return m.Body, nil
	case "gzip":
	default:
		return nil, &Fault{Err: errors.New("the body's content encoding is not gzip, the only one supported"), Detail: encoding}
	}
	var body []byte
	reader, err := gzip.NewReader(bytes.NewReader(m.Body))
	if err == nil {
		body, err = io.ReadAll(io.LimitReader(reader, transport.MaxBodySize+1))
	}
	if err != nil {
		return nil, fmt.Errorf("unpack the gzip body: %w", err)
	}
	if len(body) > transport.MaxBodySize {
		return nil, fmt.Errorf("the body unpacks to more than the limit of %d MiB", transport.MaxBodySize>>20)
	}
	return body, nil
}
