package dotnet

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"time"
)

const (
	tick = 100 * time.Nanosecond
	day  = 24 * time.Hour
)

var (
	timeSpanPattern = regexp.MustCompile(`^(-)?(?:(\d{1,8})\.)?([01]?\d|2[0-3]):([0-5]?\d):([0-5]?\d)(?:\.(\d{1,7}))?$`)

	errTimeSpanSyntax = errors.New("not a .NET time span: write [-][d.]hh:mm:ss[.fffffff], with hours below 24")
	errTimeSpanRange  = errors.New("the .NET time span is beyond the 292 years of a time.Duration: read it into a string")
)

// A TimeSpan is a duration that is written as .NET's TimeSpan: [-][d.]hh:mm:ss[.fffffff].
type TimeSpan time.Duration

// ParseTimeSpan reads [-][d.]hh:mm:ss[.fffffff]. A span beyond the range of [time.Duration], such
// as TimeSpan.MaxValue, is an error.
func ParseTimeSpan(text string) (TimeSpan, error) {
	parts := timeSpanPattern.FindStringSubmatch(text)
	if parts == nil {
		return 0, errTimeSpanSyntax
	}
	parts[6] = (parts[6] + "0000000")[:7]
	var total time.Duration
	for i, unit := range []time.Duration{day, time.Hour, time.Minute, time.Second, tick} {
		count, _ := strconv.Atoi("0" + parts[i+2]) // the pattern allows only a few digits
		if time.Duration(count) > (math.MaxInt64-total)/unit {
			return 0, errTimeSpanRange
		}
		total += time.Duration(count) * unit
	}
	if parts[1] == "-" {
		total = -total
	}
	return TimeSpan(total), nil
}

// String writes the span as .NET does, cut to whole ticks of 100 ns.
func (s TimeSpan) String() string {
	d := time.Duration(s).Truncate(tick)
	text := ""
	if d < 0 {
		text, d = "-", -d
	}
	if d >= day {
		text += fmt.Sprintf("%d.", d/day)
	}
	text += fmt.Sprintf("%02d:%02d:%02d", d%day/time.Hour, d%time.Hour/time.Minute, d%time.Minute/time.Second)
	if fraction := d % time.Second; fraction != 0 {
		text += fmt.Sprintf(".%07d", fraction/tick)
	}
	return text
}

// MarshalText writes what [TimeSpan.String] does.
func (s TimeSpan) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText reads what [ParseTimeSpan] does.
func (s *TimeSpan) UnmarshalText(text []byte) (err error) {
	*s, err = ParseTimeSpan(string(text))
	return err
}
