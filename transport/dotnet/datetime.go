package dotnet

import (
	"errors"
	"regexp"
	"time"
)

const (
	wallClockLayout = "2006-01-02T15:04:05.9999999"
	maxOffset       = 14 * 60 * 60 // seconds
)

var (
	dateTimePattern = regexp.MustCompile(`^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?(Z|[+-]\d\d:[0-5]\d)?$`)

	errDateTimeSyntax = errors.New("not a .NET date: write yyyy-MM-ddTHH:mm:ss[.fffffff], then Z, an offset or nothing")
	errDateTimeRange  = errors.New("a .NET date lies in the years 1 to 9999")
	errDateTimeOffset = errors.New("a .NET date's offset is whole minutes, up to 14 hours: convert the time to UTC")
)

// A DateTime is .NET's DateTime, with or without a zone, or its DateTimeOffset. It is written as
// it was read: with Z, with its offset, or with neither.
type DateTime struct {
	Time time.Time
	// Unzoned marks a wall-clock time with no zone, DateTimeKind.Unspecified. It is read as if in
	// UTC, and written as Time's own wall clock. Only the sender knows which instant it means.
	Unzoned bool
}

// String writes the date as .NET's serializer does, cut to whole ticks of 100 ns.
func (d DateTime) String() string {
	switch {
	case d.Unzoned:
		return d.Time.Format(wallClockLayout)
	case d.Time.Location() == time.UTC:
		return d.Time.Format(wallClockLayout + "Z")
	default:
		return d.Time.Format(wallClockLayout + "-07:00")
	}
}

// MarshalText writes what [DateTime.String] does, or fails if .NET cannot hold the date.
func (d DateTime) MarshalText() ([]byte, error) {
	if err := d.check(); err != nil {
		return nil, err
	}
	return []byte(d.String()), nil
}

// UnmarshalText reads an ISO 8601 date and time. Like .NET it keeps seven fractional digits.
func (d *DateTime) UnmarshalText(text []byte) error {
	parts := dateTimePattern.FindStringSubmatch(string(text))
	if parts == nil {
		return errDateTimeSyntax
	}
	full, zone := parts[0], parts[1]
	if zone == "" {
		full += "Z"
	}
	parsed, err := time.Parse(time.RFC3339, full)
	if err != nil {
		return errDateTimeSyntax
	}
	if zone != "" && zone != "Z" {
		// Parse may choose the local zone or UTC, and either would lose the offset as written.
		_, offset := parsed.Zone()
		parsed = parsed.In(time.FixedZone("", offset))
	}
	read := DateTime{Time: parsed.Truncate(tick), Unzoned: zone == ""}
	if err := read.check(); err != nil {
		return err
	}
	*d = read
	return nil
}

func (d DateTime) check() error {
	if year := d.Time.Year(); year < 1 || year > 9999 {
		return errDateTimeRange
	}
	if _, offset := d.Time.Zone(); !d.Unzoned && (offset%60 != 0 || max(offset, -offset) > maxOffset) {
		return errDateTimeOffset
	}
	return nil
}
