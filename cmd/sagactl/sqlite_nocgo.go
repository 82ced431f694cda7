//go:build !cgo

package main

import "gorm.io/gorm"

func openSQLite(string) (*gorm.DB, error) {
	return nil, usagef("this sagactl was built without cgo, so it opens only PostgreSQL; for SQLite, build it with CGO_ENABLED=1 and a C compiler")
}
