//go:build !cgo

package main

import (
	"testing"

	"github.com/sagabus/sagabus/internal/testkit/testenv"
)

func TestWithoutCgoSQLiteIsRefusedAndPostgreSQLWorks(t *testing.T) {
	shell{TB: t, store: testenv.SQLitePath(t)}.exits(exitUsage, "migrate").has("CGO_ENABLED=1")
	sh := shell{TB: t, store: testenv.PostgresURL(t)}
	sh.ok("migrate")
	sh.ok("status").has("No endpoint has run")
}
