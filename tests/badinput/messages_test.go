package badinput

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sagabus/sagabus/correlation"
	"github.com/sagabus/sagabus/handler"
	"github.com/sagabus/sagabus/internal/jsonx"
	"github.com/sagabus/sagabus/internal/store"
	"github.com/sagabus/sagabus/internal/testkit/rig"
	"github.com/sagabus/sagabus/internal/wiring"
	"github.com/sagabus/sagabus/transport"
)

const (
	encoding = transport.HeaderContentEncoding
	typeName = transport.HeaderType
	someUUID = "0195c1de-0000-7000-8000-000000000000"
)

func TestABadMessageIsDeadAndWholeAndItsGroupCompletes(t *testing.T) {
	cases := []struct {
		name, body, cause string
		headers           []string
	}{
		{"broken JSON", `{"Memo":"` + secret + `",`, "JSON is broken at byte", nil},
		{"not JSON", "<memo>" + secret + "</memo>", "JSON is broken at byte 1", nil},
		{"two documents", sound + sound, "JSON is broken", nil},
		{"empty", "", "body is empty", nil},
		{"blank", " \r\n", "body is empty", nil},
		{"null", "null", "body is null", nil},
		{"a list", "[" + sound + "]", "array does not fit", nil},
		{"JSON in a string", fmt.Sprintf("%q", sound), "string does not fit", nil},
		{"text for a number", `{"Account":"shared","Amount":"` + secret + `"}`, "field Amount", nil},
		{"a fraction", `{"Account":"shared","Amount":7.5}`, "field Amount", nil},
		{"overflow", `{"Account":"shared","Amount":9223372036854775808}`, "field Amount", nil},
		{"binary", "\x00\xff\xfe" + secret, "not valid UTF-8", nil},
		{"UTF-16", "\xff\xfe{\x00}\x00", "not valid UTF-8", nil},
		{"too deep", depositWith("Unknown", nested(jsonx.MaxDepth)), "nested more than 10000", nil},
		{"too large", depositWith("Memo", `"`+strings.Repeat("x", transport.MaxBodySize)+`"`), "over the limit of 8 MiB", nil},

		{"no key", `{"Amount":7}`, "no value for key id", nil},
		{"a null key", `{"Account":null}`, "no value for key id", nil},
		{"a blank key", depositFor(" "), "no value for key id", nil},
		{"NUL in the key", depositFor(`a\u0000b`), "holds a NUL", nil},
		{"invalid UTF-8 in the key", depositFor("a\xffb"), "not valid UTF-8", nil},
		{"half a surrogate pair in the key", depositFor(`a\ud800`), "invalid UTF-8", nil},
		{"a long key", depositFor(strings.Repeat("k", correlation.MaxKeySize+1)), "over the limit of 1024", nil},

		{"a long id", sound, "over the limit of 1024", []string{transport.HeaderID, strings.Repeat("\x00i", 10_000)}},
		{"large headers", sound, "over the limit of 64 KiB", []string{"padding", strings.Repeat(secret, 10_000)}},
		{"no type", sound, "has no type", []string{typeName, ""}},
		{"not gzip", sound, "gzip", []string{encoding, "gzip"}},
		{"gzip cut short", gzipped(sound)[:30], "gzip", []string{encoding, "gzip"}},
		{"gzip that swells", gzipped(strings.Repeat(" ", transport.MaxBodySize) + sound), "unpacks to more than", []string{encoding, "gzip"}},
		{"another encoding", sound, "content encoding", []string{encoding, "br\x00\xff"}},
		{"deferred to no time", sound, "is not a time", []string{"rbs2-deferred-until", "soon"}},

		// These first wait for a build that knows them.
		{"an unknown type", sound, "no handler takes messages of type refund", []string{typeName, "refund"}},
		{"an odd type", sound, "no handler takes", []string{typeName, strings.Repeat("\x00\xffx", 5000)}},
		{"for an unknown saga", sound, "for saga", []string{wiring.HeaderSaga, "\x00\xff"}},
		{"no timeout of ours", sound, "in the way that it came", []string{wiring.HeaderTimeoutOf, someUUID}},
		{"no end of a hold of ours", sound, "no handler takes", []string{typeName, "sagabus.hold-ended", transport.HeaderID, someUUID}},
		{"a zero end of a hold", sound, "no handler takes", []string{typeName, "sagabus.hold-ended", transport.HeaderID, store.ID{}.String()}},
	}
	messages := make([]transport.Message, len(cases))
	for i, c := range cases {
		messages[i] = message(c.name, c.body, c.headers...)
	}
	rig.Each(t, func(t *testing.T, w *rig.World) {
		rig.Equal(t, "bad messages handled", amongGood(t, w, handler.Config{}, accounts(nil), messages...), []receipt{})
		w.Advance(time.Hour)
		dead := map[string]store.Parked{}
		for _, letter := range w.Parked(store.Dead) {
			dead[letter.Message.ID()] = letter
		}
		rig.Equal(t, "parked messages", w.Count("{parked}"), len(cases))
		for i, c := range cases {
			isDead(t, c.name, dead[messages[i].ID()], messages[i], c.cause)
		}
		keepsSecret(t, "the log", w.Log())
	})
}

func TestWhatRealSendersWriteIsAccepted(t *testing.T) {
	messages := []transport.Message{
		message("byte-order mark", "\uFEFF"+sound),
		message("letter case", `{"account":"shared","AMOUNT":7}`),
		message("extra fields", depositWith("unknown", `{"a":[1,null]}`)),
		message("indented", "\r\n{\r\n\t\"Amount\": 7,\r\n\t\"Account\": \"sh\\u0061red\"\r\n}\r\n"),
		message("null field", depositWith("Memo", "null")),
		message("NUL in a field", depositWith("Memo", `"a\u0000b"`)),
		message("Newtonsoft", depositWith("$type", `"Bank.Deposit, Bank"`)),
		message("deep", depositWith("Unknown", nested(jsonx.MaxDepth-1))),
		message("gzip", gzipped("\uFEFF"+sound), encoding, "gzip"),
		message("gzip in capitals", gzipped(sound), encoding, "GZIP"),
		message("wrong content type", sound, transport.HeaderContentType, "text/plain"),
		message("odd headers", sound, "\x00\xff", "\x00\xff", "", "", "traceparent", "\x00", transport.HeaderCorrelationSeq, "x", transport.HeaderCorrelationID, "\xff\x00"),
		// Each of these is a message of its own, however alike a database or a decoder would make them.
		message("", sound), message("", sound), message(" ", sound), message(" ", sound),
		message("a", sound), message("A", sound), message("a ", sound),
		message("a\x00b", sound), message("a\x00c", sound), message("a\xfe", sound), message("a\xff", sound),
		message(strings.Repeat("i", 1023)+"1", sound), message(strings.Repeat("i", 1023)+"2", sound),
	}
	rig.Each(t, func(t *testing.T, w *rig.World) {
		receipts := amongGood(t, w, once, accounts(nil), append(messages[:len(messages):len(messages)], message("a\x00b", sound))...)
		rig.Equal(t, "handled, but for the duplicate", receipts, slices.Repeat([]receipt{{shared, odd}}, len(messages)))
		rig.Equal(t, "parked messages", w.Count("{parked}"), 0)
	})
}

func TestAKeyInAnyScriptFindsItsOwnInstance(t *testing.T) {
	keys := []string{
		"заказ-1", "注文", "طلب", "🧾", "é", "e\u0301", "e", "E", " e", "e ", "1", "01", "1.0",
		"'; DROP TABLE x; --", "%", "_", "?", "{keys}", "<&>\u2028", strings.Repeat("é", correlation.MaxKeySize/2),
	}
	var messages []transport.Message
	for range 2 {
		for _, key := range keys {
			messages = append(messages, message("", depositFor(key)))
		}
	}
	rig.Each(t, func(t *testing.T, w *rig.World) {
		amongGood(t, w, once, accounts(nil), messages...)
		for _, key := range keys {
			found, err := accounts(nil).In(w.Store, rig.Queue).Find(t.Context(), accountID.Is(key))
			rig.Must(t, err)
			rig.Equal(t, "the account", found.Data, account{ID: key, Balance: 2 * odd})
		}
	})
}
