package handler

import (
	"reflect"
	"strings"
	"sync"

	"github.com/sagabus/sagabus/internal/engine"
	"github.com/sagabus/sagabus/internal/jsonx"
	"github.com/sagabus/sagabus/internal/wiring"
	"github.com/sagabus/sagabus/transport"
)

// A Codec turns messages into bodies and back. It must be safe for concurrent use. Its errors are
// stored with a dead letter and never logged, so they may quote the body. Saga data is always JSON,
// as are the library's own messages, whose names begin with "sagabus.".
type Codec interface {
	// ContentType is the MIME type of what Marshal writes.
	ContentType() string
	// Marshal encodes a message, which is always given by pointer.
	Marshal(message Message) ([]byte, error)
	// Unmarshal decodes body into a pointer to a zero message. It must not change or keep body.
	Unmarshal(contentType string, body []byte, message Message) error
}

// JSON is the default codec. It is encoding/json, but it refuses a type with fields that would be
// lost, a null body and invalid UTF-8, and it reads a byte-order mark and Newtonsoft's annotations.
// Use it by pointer.
type JSON struct {
	checked sync.Map // reflect.Type to the error, or nil, of jsonx.Check
}

// ContentType implements [Codec].
func (*JSON) ContentType() string { return "application/json;charset=utf-8" }

// Marshal implements [Codec].
func (j *JSON) Marshal(message Message) ([]byte, error) {
	if err := j.check(reflect.Indirect(reflect.ValueOf(message)).Type()); err != nil {
		return nil, &jsonx.Error{Text: err.Error()}
	}
	return jsonx.Marshal(message)
}

// Unmarshal implements [Codec]. It pays no heed to the content type, which senders often get wrong.
func (*JSON) Unmarshal(_ string, body []byte, message Message) error {
	return jsonx.Unmarshal(body, message)
}

func (j *JSON) check(t reflect.Type) error {
	result, ok := j.checked.Load(t)
	if !ok {
		result = jsonx.Check(t)
		j.checked.Store(t, result)
	}
	err, _ := result.(error)
	return err
}

var ownCodec JSON

// codecFor keeps our own messages, such as a workflow's timers, from a codec that knows only the user's.
func (s *Sender) codecFor(name string) Codec {
	if strings.HasPrefix(name, "sagabus.") {
		return &ownCodec
	}
	return s.codec
}

func encode(codec Codec, message Message) ([]byte, error) {
	value := reflect.ValueOf(message)
	if value.Kind() != reflect.Pointer { // or a MarshalJSON with a pointer receiver would be skipped
		pointer := reflect.New(value.Type())
		pointer.Elem().Set(value)
		message = pointer.Interface().(Message)
	}
	body, err := codec.Marshal(message)
	if err != nil {
		return nil, wiring.Discreet("encode it", err)
	}
	return body, nil
}

func decode(codec Codec, m transport.Message, t reflect.Type) (wiring.Message, error) {
	body, err := engine.Unpack(m)
	if err != nil {
		return nil, Permanent(err)
	}
	message := reflect.New(t).Interface().(Message)
	if err := codec.Unmarshal(m.Headers[transport.HeaderContentType], body, message); err != nil {
		return nil, Permanent(wiring.Discreet("decode "+message.MessageName(), err))
	}
	return message, nil
}
