package store

import (
	"maps"
	"reflect"
	"testing"
)

func FuzzHeaders(f *testing.F) {
	f.Add("", "\x00\xff", []byte{1, 'a', 200})
	f.Add("name", "value", []byte{0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 1})
	f.Fuzz(func(t *testing.T, name, value string, damaged []byte) {
		var got Headers
		_ = got.Scan(damaged) // must not panic
		want := Headers{name: value, "other": name}
		column, _ := want.Value()
		if err := got.Scan(column); err != nil || !maps.Equal(got, want) {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	})
}

func FuzzMeta(f *testing.F) {
	f.Add("name", int64(-1), []byte{1, 't', 0, 0, 0, 0})
	f.Fuzz(func(t *testing.T, text string, due int64, damaged []byte) {
		var got Meta
		_ = got.Scan(damaged) // must not panic
		want := Meta{[]KeyName{{text, "k"}, {"t", text}}, []Timeout{{ID{1, 2}, text, "", Instant(due), due%2 == 0, text}}, text}
		if err := got.Scan(want.Encode()); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, %v; want %+v", got, err, want)
		}
	})
}
