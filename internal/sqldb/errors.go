package sqldb

import (
	"errors"
	"reflect"
	"slices"
	"strings"
)

// sqlState returns PostgreSQL's code for err, or "".
func sqlState(err error) string {
	var coded interface {
		error
		SQLState() string
	}
	if errors.As(err, &coded) {
		return coded.SQLState()
	}
	return ""
}

// SQLite's errors are matched by their fixed texts, as its package must not be linked here.
func mentions(err error, texts ...string) bool {
	return err != nil && slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(err.Error(), text) })
}

// IsContention reports whether the transaction lost to another over a lock.
func IsContention(err error) bool {
	state := sqlState(err)
	return state == "55P03" || state == "40P01" || state == "40001" || mentions(err, "database is locked")
}

// IsUnavailable reports whether the database said that it cannot serve anyone right now.
func IsUnavailable(err error) bool {
	switch state := sqlState(err); {
	case state == "57014": // this statement was cancelled
		return false
	case state == "25006": // read-only, after a failover
		return true
	case state != "":
		return slices.Contains([]string{"08", "53", "57", "58"}, state[:2])
	}
	return mentions(err, "database or disk is full", "disk I/O error", "unable to open database file")
}

// IsRejection reports whether the database refused what was written, so that writing the same
// again would fail again.
func IsRejection(err error) bool {
	if state := sqlState(err); state != "" {
		return state == "25P02" || slices.Contains([]string{"21", "22", "23", "54", "P0"}, state[:2])
	}
	return isSQLiteConstraint(err) || mentions(err, "constraint failed", "string or blob too big", "no such savepoint")
}

// isSQLiteConstraint goes by the code, as a trigger's refusal may have any text. The driver's error type
// cannot be imported, since a service on PostgreSQL must not link SQLite.
func isSQLiteConstraint(err error) bool {
	const constraint = 19
	for ; err != nil; err = errors.Unwrap(err) {
		if value := reflect.ValueOf(err); value.Type().String() == "sqlite3.Error" {
			return value.FieldByName("Code").Int() == constraint
		}
	}
	return false
}
