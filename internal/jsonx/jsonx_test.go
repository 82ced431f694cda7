package jsonx

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"reflect"
	"strings"
	"testing"
	"time"
)

type (
	base struct{ ID string }
	node struct {
		base
		Next  *node
		When  time.Time
		Big   *big.Int
		Raw   json.RawMessage
		ByInt map[int][]node
		Cache func() `json:"-"`
	}
)

func TestCheckNamesTheFieldThatWouldBeLost(t *testing.T) {
	if err := Check(reflect.TypeFor[node]()); err != nil {
		t.Error(err)
	}
	for want, value := range map[string]any{
		".Inner.total is unexported": struct{ Inner []struct{ total int } }{},
		".Cause is an interface":     struct{ Cause error }{},
		".Extra is an interface":     struct{ Extra map[string]any }{},
		".Do is a func":              struct{ Do func() }{},
		".Done is a chan":            struct{ Done *chan int }{},
		"has keys of type float64":   struct{ M map[float64]int }{},
		`are both "ID"`: struct {
			base
			ID int
		}{},
		"embeds time.Time": struct {
			time.Time
			Amount int
		}{},
	} {
		if err := Check(reflect.TypeOf(value)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestErrorsNameTheCauseAndQuoteNoValue(t *testing.T) {
	for body, want := range map[string]string{
		" ":                            "empty",
		"\uFEFFnull\n":                 "null",
		`{"N": 4111111111111111.5}`:    "field N holds a JSON number",
		`{"When": "4111111111111111"}`: "time.ParseError",
		`{"N": x4111111111111111}`:     "broken at byte 7",
		"{\"S\": \"\xff\"}":            "UTF-8",
		`[4111111111111111]`:           "a JSON array does not fit",
		`{"$id":"1","S":{"$ref":"1"}}`: "$ref",
		strings.Repeat("[", 20_000):    "nested more than",
	} {
		var into struct {
			N    int
			S    string
			When time.Time
		}
		if err := fmt.Sprint(Unmarshal([]byte(body), &into)); !strings.Contains(err, want) || strings.Contains(err, "4111") {
			t.Errorf("%.40q: got %s, want %q", body, err, want)
		}
	}
}

func TestMarshalRefusesWhatCouldNotBeReadAgain(t *testing.T) {
	type chain struct{ Next *chain }
	deep := &chain{}
	for range MaxDepth {
		deep = &chain{deep}
	}
	if _, err := Marshal(deep); !strings.Contains(fmt.Sprint(err), "nested") {
		t.Errorf("got %v", err)
	}
}

func TestOnlyNewtonsoftsAnnotationsAreRemoved(t *testing.T) {
	for body, want := range map[string]string{
		`{"$type":"A.B, C","n":9007199254740993,"l":{"$type":"L, M","$values":[1.10]}}`: `{"l":[1.10],"n":9007199254740993}`,
		`{"$type":"card","$ref":"#/a","$id":"urn:x","price":"$5"}`:                      `{"$type":"card","$ref":"#/a","$id":"urn:x","price":"$5"}`,
	} {
		var got json.RawMessage
		if err := Unmarshal([]byte(body), &got); err != nil || string(got) != want {
			t.Errorf("got %s, %v; want %s", got, err, want)
		}
	}
}

func TestADocumentKeepsWhatItsTypeDoesNotKnow(t *testing.T) {
	type item struct{ N int }
	type old struct {
		Note  string `json:",omitempty"`
		Items []item
		Named map[string]item
	}
	const stored = `{"note":"x","Big":9007199254740993,"Items":[{"N":1,"Tax":10},{"N":2,"Tax":20}],"Named":{"a":{"N":1,"Tax":1},"b":{"N":2}}}`
	for want, edit := range map[string]func(*old){
		`{"Big":9007199254740993,"Items":[{"N":2,"Tax":20}],"Named":{"a":{"N":1,"Tax":1}}}`: func(d *old) {
			d.Note, d.Items = "", d.Items[1:]
			delete(d.Named, "b")
		},
		`{"Big":9007199254740993,"Items":[{"N":1,"Tax":10},{"N":2,"Tax":20},{"N":3}],"Named":null,"Note":"x"}`: func(d *old) {
			d.Named = nil
			d.Items = append(d.Items, item{3})
		},
	} {
		var data old
		document, err := Open(stored, &data)
		if err != nil {
			t.Fatal(err)
		}
		edit(&data)
		if got, err := document.Close(&data); err != nil || string(got) != want {
			t.Errorf("got %s, %v\nwant %s", got, err, want)
		}
		data.Items[0].N++
		if _, err := document.Close(&data); !errors.Is(err, ErrAmbiguous) {
			t.Errorf("changing an item gave %v", err)
		}
	}
}

func FuzzUnmarshal(f *testing.F) {
	f.Add([]byte(`{"$type":"A, B","$values":[{"$id":"1","$value":2}]}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		var raw json.RawMessage
		if Unmarshal(body, &raw) == nil && !json.Valid(raw) {
			t.Errorf("%q became %q", body, raw)
		}
	})
}
