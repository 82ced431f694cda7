package transport

// The headers are those of Rebus, so that Go and .NET endpoints can talk to each other.
const (
	HeaderID              = "rbs2-msg-id"
	HeaderType            = "rbs2-msg-type"
	HeaderContentType     = "rbs2-content-type"
	HeaderContentEncoding = "rbs2-content-encoding" // "gzip", or absent
	HeaderIntent          = "rbs2-intent"           // "p2p" or "pub"
	HeaderSentTime        = "rbs2-senttime"
	HeaderSender          = "rbs2-sender-address"
	HeaderReturnAddress   = "rbs2-return-address"
	HeaderInReplyTo       = "rbs2-in-reply-to"
	HeaderCorrelationID   = "rbs2-corr-id"  // the id of the first message of a conversation
	HeaderCorrelationSeq  = "rbs2-corr-seq" // how many messages lie between that one and this
	// HeaderExpiry is a .NET time span, [d.]hh:mm:ss[.fffffff]. A message that has been queued for
	// longer is never delivered.
	HeaderExpiry = "rbs2-time-to-be-received"
)

// Limits on a message, in bytes. Past them an outgoing message is refused before its commit, and an
// incoming one becomes a dead letter.
const (
	MaxBodySize   = 8 << 20  // also after decompression
	MaxHeaderSize = 64 << 10 // all names and values together
	MaxNameSize   = 255      // a queue, a topic, a message type, a header's name, an outgoing id
)

// A Message is headers and a body. Either may hold any bytes.
type Message struct {
	Headers map[string]string
	Body    []byte
}

// ID is the message's identity, or empty if its sender gave it none.
func (m Message) ID() string { return m.Headers[HeaderID] }

// Type is the name of the message's type.
func (m Message) Type() string { return m.Headers[HeaderType] }

// Size is the length of the headers and the body together.
func (m Message) Size() int {
	size := len(m.Body)
	for name, value := range m.Headers {
		size += len(name) + len(value)
	}
	return size
}
