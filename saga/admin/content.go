package admin

import (
	"bytes"
	"unicode/utf8"

	"github.com/sagabus/sagabus/internal/engine"
	"github.com/sagabus/sagabus/transport"
)

// Content is a whole message, or an instance's data.
type Content struct {
	Headers map[string]string `json:"headers,omitempty"`
	Body    Body              `json:"body"`
}

// A Body is unpacked if it came as gzip. It is in Text if it is UTF-8 without a NUL, else in Binary.
type Body struct {
	Text   string `json:"text,omitempty"`
	Binary []byte `json:"base64,omitempty"`
}

// Bytes returns the body, whichever kind it is.
func (b Body) Bytes() []byte {
	if b.Binary != nil {
		return b.Binary
	}
	return []byte(b.Text)
}

func bodyOf(raw []byte) Body {
	if utf8.Valid(raw) && bytes.IndexByte(raw, 0) < 0 {
		return Body{Text: string(raw)}
	}
	return Body{Binary: raw}
}

// contentOf leaves a body that cannot be unpacked as it came.
func contentOf(m transport.Message) *Content {
	body, err := engine.Unpack(m)
	if err != nil {
		body = m.Body
	}
	return &Content{m.Headers, bodyOf(body)}
}
