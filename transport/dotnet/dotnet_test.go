package dotnet_test

import (
	"bytes"
	"encoding/json"
	"math"
	"math/big"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/sagabus/sagabus/transport"
	"github.com/sagabus/sagabus/transport/dotnet"
)

// A capture is a message as Rebus sent it.
type capture struct {
	Body    []byte `json:"body_base64"`
	Headers []struct {
		Name  string
		Value any
	}
}

func decode[T any](t *testing.T, data []byte) (value T) {
	t.Helper()
	if err := json.Unmarshal(data, &value); err != nil {
		t.Fatalf("reading %.60s: %v", data, err)
	}
	return value
}

func readCapture(t *testing.T, name string) capture {
	t.Helper()
	data, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return decode[capture](t, data)
}

func TestValuesFromRebusAreReadAndWrittenBackExactly(t *testing.T) {
	type rich struct {
		Utc, UtcWholeSecond, Unspecified, DefaultDate, Offset dotnet.DateTime
		Amount, Precise                                       dotnet.Decimal
		Duration                                              dotnet.TimeSpan
		Nothing                                               *dotnet.Decimal
	}
	for _, name := range []string{"types-default.json", "types-newtonsoft.json"} {
		body := readCapture(t, name).Body
		got := decode[rich](t, body)
		for field, right := range map[string]bool{
			"Utc":         got.Utc.Time.Equal(time.Date(2024, 2, 29, 13, 14, 15, 123456700, time.UTC)) && !got.Utc.Unzoned,
			"Unspecified": got.Unspecified.Time.Equal(time.Date(2024, 2, 29, 13, 14, 15, 12e7, time.UTC)) && got.Unspecified.Unzoned,
			"Offset":      got.Offset.Time.Equal(time.Date(2024, 2, 29, 7, 44, 15, 5e8, time.UTC)),
			"DefaultDate": got.DefaultDate.Time.IsZero(),
			"Amount":      got.Amount.Rat().Cmp(big.NewRat(2469, 2)) == 0,
			"Duration":    time.Duration(got.Duration) == 26*time.Hour+3*time.Minute+4500*time.Millisecond,
		} {
			if !right {
				t.Errorf("%s: %s was misread: %+v", name, field, got)
			}
		}

		written, err := json.Marshal(got)
		if err != nil {
			t.Fatal(err)
		}
		sent := decode[map[string]json.RawMessage](t, body)
		for field, value := range decode[map[string]json.RawMessage](t, written) {
			if !bytes.Equal(value, sent[field]) {
				t.Errorf("%s: %s came as %s and went back as %s", name, field, sent[field], value)
			}
		}
	}
}

func TestExpiryHeaderIsWrittenAsRebusDoes(t *testing.T) {
	header := readCapture(t, "send-express-ttl.json").Headers[0]
	if got := dotnet.TimeSpan(5 * time.Minute).String(); header.Name != transport.HeaderExpiry || header.Value != got {
		t.Errorf("wrote %s, but Rebus has %v", got, header)
	}
}

// rewrite reads JSON into a T and writes it again.
func rewrite[T any](text string) (string, error) {
	var value T
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		return "", err
	}
	written, err := json.Marshal(value)
	return string(written), err
}

var (
	span    = rewrite[dotnet.TimeSpan]
	date    = rewrite[dotnet.DateTime]
	decimal = rewrite[dotnet.Decimal]
)

// In each case, want is the JSON that is written back, and cause is part of the error.
var cases = []struct {
	rewrite           func(string) (string, error)
	text, want, cause string
}{
	{span, `"00:00:00"`, `"00:00:00"`, ""},
	{span, `"-1.02:03:04.5"`, `"-1.02:03:04.5000000"`, ""},
	{span, `"0:5:0"`, `"00:05:00"`, ""},
	{span, `"106751.23:47:16.8547758"`, `"106751.23:47:16.8547758"`, ""},
	{span, `"106751.23:47:16.8547759"`, "", "292 years"},
	{span, `"10675199.02:48:05.4775807"`, "", "292 years"},
	{span, `"-10675199.02:48:05.4775808"`, "", "292 years"},
	{span, `"26:00:00"`, "", "hours below 24"},
	{span, `"00:60:00"`, "", "time span"},
	{span, `"00:00:00.12345678"`, "", "time span"},
	{span, `"PT1S"`, "", "time span"},
	{span, `1000`, "", "cannot unmarshal number"},

	{date, `"2024-02-29T13:14:15+00:00"`, `"2024-02-29T13:14:15+00:00"`, ""},
	{date, `"2024-02-29T13:14:15.123456789-14:00"`, `"2024-02-29T13:14:15.1234567-14:00"`, ""},
	{date, `"9999-12-31T23:59:59.9999999"`, `"9999-12-31T23:59:59.9999999"`, ""},
	{date, `null`, `"0001-01-01T00:00:00Z"`, ""},
	{date, `"2023-02-29T13:14:15Z"`, "", "not a .NET date"},
	{date, `"29/02/2024"`, "", "not a .NET date"},
	{date, `"0000-01-01T00:00:00Z"`, "", "years 1 to 9999"},
	{date, `"0001-01-01T00:00:00+01:00"`, `"0001-01-01T00:00:00+01:00"`, ""}, // an unset local DateTime
	{date, `"2024-02-29T13:14:15+14:01"`, "", "14 hours"},

	{decimal, `-79228162514264337593543950335`, `-79228162514264337593543950335`, ""},
	{decimal, `0.0000000000000000000000000001`, `0.0000000000000000000000000001`, ""},
	{decimal, `79228162514264337593543950335.00`, `79228162514264337593543950335`, ""},
	{decimal, `-0.00`, `0.00`, ""},
	{decimal, `1.50e3`, `1500`, ""},
	{decimal, `15E-4`, `0.0015`, ""},
	{decimal, `"+012.30"`, `12.30`, ""},
	{decimal, `null`, `0`, ""},
	{decimal, `79228162514264337593543950336`, "", "does not fit"},
	{decimal, `9.9999999999999999999999999999`, "", "does not fit"},
	{decimal, `1e-29`, "", "does not fit"},
	{decimal, `1e999`, "", "does not fit"},
	{decimal, `"1,5"`, "", "not a decimal"},
	{decimal, `{"$value":1}`, "", "not a decimal"},
}

func TestValuesAreKeptOrRefusedWithTheCause(t *testing.T) {
	for _, c := range cases {
		got, err := c.rewrite(c.text)
		if got != c.want || err != nil && !strings.Contains(err.Error(), c.cause) {
			t.Errorf("%s gave %q and the error %v, want %q or an error with %q", c.text, got, err, c.want, c.cause)
		}
	}
}

func TestEveryDurationIsWrittenInWholeTicks(t *testing.T) {
	for span, want := range map[dotnet.TimeSpan]string{
		math.MaxInt64: "106751.23:47:16.8547758",
		math.MinInt64: "-106751.23:47:16.8547758",
		-99:           "00:00:00",
		199:           "00:00:00.0000001",
	} {
		if got := span.String(); got != want {
			t.Errorf("%d ns is written %s, want %s", span, got, want)
		}
	}
}

func TestDatesThatDotNetCannotHoldAreNotWritten(t *testing.T) {
	for _, moment := range []time.Time{
		time.Date(10000, 1, 1, 0, 0, 0, 0, time.UTC),
		time.Date(1900, 1, 1, 0, 0, 0, 0, time.FixedZone("local mean time", 1172)),
	} {
		if written, err := json.Marshal(dotnet.DateTime{Time: moment}); err == nil {
			t.Errorf("%v was written as %s", moment, written)
		}
	}
}

// Whatever is read can be written, reads back the same, and as a decimal keeps its exact value.
func FuzzRewrite(f *testing.F) {
	for _, c := range cases {
		f.Add(c.text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, rewrite := range []func(string) (string, error){span, date, decimal} {
			if once, err := rewrite(text); err == nil {
				if twice, err := rewrite(once); twice != once {
					t.Errorf("%s became %s and then %s, with the error %v", text, once, twice, err)
				}
			}
		}
		if got, err := dotnet.ParseDecimal(text); err == nil {
			if want, ok := new(big.Rat).SetString(text); ok && got.Rat().Cmp(want) != 0 {
				t.Errorf("%s was read as %s", text, got)
			}
		}
	})
}
