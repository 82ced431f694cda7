package dotnet

import (
	"cmp"
	"errors"
	"math/big"
	"regexp"
	"strconv"
	"strings"
)

// A .NET decimal is an integer of 96 bits, which is 28 or 29 digits, and a count of decimal places.
const (
	decimalBits   = 96
	decimalDigits = 29
	maxScale      = 28
)

var (
	decimalPattern = regexp.MustCompile(`^([+-]?)(\d+)(?:\.(\d+))?(?:[eE]([+-]?\d{1,3}))?$`)

	errDecimalSyntax = errors.New("not a decimal: write digits with an optional sign and point, such as -1234.50")
	errDecimalRange  = errors.New("the number does not fit a .NET decimal: round it to 28 digits and at most 28 places")
)

// A Decimal is .NET's decimal. It is a bare number in JSON, and keeps its scale: 1234.50 stays
// 1234.50. So == tells 1.0 from 1.00; to compare or calculate, use [Decimal.Rat] or give
// [Decimal.String] to a decimal library. The zero value is 0.
type Decimal struct {
	text string // as String returns it, but empty for 0
}

// ParseDecimal reads a number such as -1234.50 or 1.5e3. One that .NET would have to round is an
// error; only trailing zeros after the point are dropped to make it fit.
func ParseDecimal(text string) (Decimal, error) {
	parts := decimalPattern.FindStringSubmatch(text)
	if parts == nil {
		return Decimal{}, errDecimalSyntax
	}
	exponent, _ := strconv.Atoi(cmp.Or(parts[4], "0")) // the pattern allows only a few digits
	digits, scale := parts[2]+parts[3], len(parts[3])-exponent
	if scale < 0 {
		digits, scale = digits+strings.Repeat("0", -scale), 0
	}
	if digits = strings.TrimLeft(digits, "0"); digits == "" {
		return formatDecimal(false, "", min(scale, maxScale)), nil
	}
	for !fitsDecimal(digits, scale) {
		if scale == 0 || !strings.HasSuffix(digits, "0") {
			return Decimal{}, errDecimalRange
		}
		digits, scale = digits[:len(digits)-1], scale-1
	}
	return formatDecimal(parts[1] == "-", digits, scale), nil
}

func fitsDecimal(digits string, scale int) bool {
	if scale > maxScale || len(digits) > decimalDigits {
		return false
	}
	integer, _ := new(big.Int).SetString(digits, 10)
	return integer.BitLen() <= decimalBits
}

func formatDecimal(negative bool, digits string, scale int) Decimal {
	if scale > 0 {
		digits = strings.Repeat("0", max(0, scale+1-len(digits))) + digits
		point := len(digits) - scale
		digits = digits[:point] + "." + digits[point:]
	}
	if negative {
		digits = "-" + digits
	}
	return Decimal{digits}
}

// String writes the number with all its places and no exponent.
func (d Decimal) String() string { return cmp.Or(d.text, "0") }

// Rat returns the exact value.
func (d Decimal) Rat() *big.Rat {
	value, _ := new(big.Rat).SetString(d.String())
	return value
}

// MarshalJSON writes a bare number, as Rebus's default serializer rejects a quoted one.
func (d Decimal) MarshalJSON() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalJSON reads a number, bare or quoted. As for Go's own numbers, null changes nothing.
func (d *Decimal) UnmarshalJSON(data []byte) (err error) {
	if string(data) != "null" {
		*d, err = ParseDecimal(strings.Trim(string(data), `"`))
	}
	return err
}
