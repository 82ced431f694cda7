//go:build cgo

package main

import (
	"gorm.io/gorm"

	"github.com/sagabus/sagabus/persistence/sqlite"
)

func openSQLite(path string) (*gorm.DB, error) { return sqlite.Open(path) }
