package correlation

import (
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

func marshalsText(t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextMarshaler]())
}

func isComposite(t reflect.Type) bool { return t.Kind() == reflect.Struct && !marshalsText(t) }

func checkType(t reflect.Type, isPart bool) error {
	switch zero := reflect.Zero(t); {
	case t == reflect.TypeFor[time.Time]():
		return errors.New("a time.Time has many texts for one moment; use a string or an integer")
	case t.Kind() == reflect.String, zero.CanInt(), zero.CanUint(), isPart && t.Kind() == reflect.Bool, marshalsText(t):
		return nil
	case !isComposite(t) || t.NumField() == 0:
		return fmt.Errorf("%s cannot be a key; use a string, an integer, a type with MarshalText, or a struct of those", t)
	}
	for field := range t.Fields() {
		if !field.IsExported() {
			return fmt.Errorf("%s.%s is unexported; export it", t, field.Name)
		}
		if err := checkType(field.Type, true); err != nil {
			return err
		}
	}
	return nil
}

// format returns the text under which a value is stored, or "" if it is not set. The text does not
// depend on the names of Go types or fields.
func format[K comparable](value K) (string, error) {
	if value == *new(K) {
		return "", nil
	}
	text, err := formatValue(reflect.ValueOf(&value).Elem())
	if len(text) > MaxKeySize {
		return "", fmt.Errorf("has %d bytes, over the limit of %d", len(text), MaxKeySize)
	}
	return text, err
}

func formatValue(v reflect.Value) (string, error) {
	switch {
	case v.Kind() == reflect.String:
		return checkText(v.String())
	case v.CanInt():
		return strconv.FormatInt(v.Int(), 10), nil
	case v.CanUint():
		return strconv.FormatUint(v.Uint(), 10), nil
	case v.Kind() == reflect.Bool:
		return strconv.FormatBool(v.Bool()), nil
	case isComposite(v.Type()):
		parts := make([]string, v.NumField())
		for i := range parts {
			var err error
			if parts[i], err = formatValue(v.Field(i)); parts[i] == "" {
				return "", err
			}
		}
		text, err := json.Marshal(parts)
		return string(text), err
	case v.IsZero():
		return "", nil
	}
	text, err := v.Addr().Interface().(encoding.TextMarshaler).MarshalText()
	if err != nil {
		return "", fmt.Errorf("has no text: %w", err)
	}
	return checkText(string(text))
}

func checkText(text string) (string, error) {
	// U+FFFD is what a decoder leaves of any bytes that it could not read, so unlike keys end up alike.
	if strings.ContainsRune(text, utf8.RuneError) || strings.Contains(text, "\x00") {
		return "", errors.New("holds a NUL, invalid UTF-8 or the replacement character U+FFFD")
	}
	if strings.TrimSpace(text) == "" {
		return "", nil
	}
	return text, nil
}

// parse reads a header's text. Blank text is the zero value.
func parse[K comparable](text string) (value K, err error) {
	v := reflect.ValueOf(&value).Elem()
	trimmed := strings.TrimSpace(text)
	switch unmarshaler, ok := any(&value).(encoding.TextUnmarshaler); {
	case trimmed == "":
	case v.Kind() == reflect.String:
		v.SetString(text)
	case ok:
		err = unmarshaler.UnmarshalText([]byte(trimmed))
	case v.CanInt():
		var n int64
		n, err = strconv.ParseInt(trimmed, 10, v.Type().Bits())
		v.SetInt(n)
	case v.CanUint():
		var n uint64
		n, err = strconv.ParseUint(trimmed, 10, v.Type().Bits())
		v.SetUint(n)
	default:
		err = errors.ErrUnsupported
	}
	return value, err
}
