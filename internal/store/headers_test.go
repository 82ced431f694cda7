package store

import (
	"maps"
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
