package correlation_test

import (
	"fmt"
	"math"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/sagabus/sagabus/correlation"
)

func keyOf[K comparable]() *correlation.Key[K, K] {
	return correlation.NewKey("k", func(data *K) *K { return data })
}

func text[K comparable](value K) string {
	v := keyOf[K]().Is(value)
	if v.Err != nil {
		return "error: " + v.Err.Error()
	}
	return v.Text
}

func header[K comparable](value string) string {
	v := correlation.ByHeader[struct{}](keyOf[K](), "h").Of(struct{}{}, map[string]string{"h": value})
	if v.Err != nil {
		return "error: " + v.Err.Error()
	}
	return v.Text
}

type (
	orderID string
	line    struct {
		Order  orderID
		Number int
	}
	pair struct{ A, B string }
)

// These texts are stored, so they must never change.
func TestTheTextOfAKey(t *testing.T) {
	id := "3f2504e0-4f89-41d3-9a0c-0305e82c3301"
	for i, test := range []struct{ got, want string }{
		{text(orderID(" Ab ")), " Ab "},
		{text(int8(-5)), "-5"},
		{text(uint64(math.MaxUint64)), "18446744073709551615"},
		{text(time.March), "3"},
		{text(uuid.MustParse(id)), id},
		{text(netip.MustParseAddr("127.0.0.1")), "127.0.0.1"},
		{text(line{"a", 0}), `["a","0"]`},
		{text(pair{`a","b`, "c"}), `["a\",\"b","c"]`},
		{header[uuid.UUID](strings.ToUpper(id)), id},
		{header[int](" 042 "), "42"},
		{text(0) + text("") + text(" \n") + text(uuid.Nil) + text(line{"", 1}) + text(pair{"a", ""}) + header[int](""), ""},
	} {
		if test.got != test.want {
			t.Errorf("case %d: got %q, want %q", i, test.got, test.want)
		}
	}
}

func TestWhatCannotBeAKey(t *testing.T) {
	type hidden struct{ a string }
	for want, got := range map[string]string{
		"float64 cannot be a key": text(1.5),
		"*string cannot be a key": text(new(string)),
		"many texts":              text(time.Now()),
		"hidden.a is unexported":  text(hidden{"a"}),
		"NUL":                     text(pair{"a", "\x00"}),
		"over the limit":          text(strings.Repeat("x", correlation.MaxKeySize+1)),
		"does not hold a int8":    header[int8]("300"),
	} {
		if !strings.Contains(got, want) {
			t.Errorf("got %q, want an error with %q", got, want)
		}
	}
}

func TestARuleForAnInterfaceServesItsTypes(t *testing.T) {
	shared := correlation.By(keyOf[string](), fmt.Stringer.String)
	if got := correlation.As[time.Month](shared).Of(time.May, nil); got.Text != "May" {
		t.Errorf("got %+v", got)
	}
	if err := correlation.As[int](shared).Err(); err == nil || !strings.Contains(err.Error(), "does not implement") {
		t.Errorf("got %v", err)
	}
}
