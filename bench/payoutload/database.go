package main

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"gorm.io/gorm"

	"github.com/sagabus/sagabus/persistence/postgres"
	"github.com/sagabus/sagabus/persistence/sqlite"
)

const instancesTable, parkedTable = "sagabus_instances", "sagabus_parked"

// A database is one run's own.
type database struct {
	*gorm.DB
	address string
	remove  func()
}

func newDatabase(ctx context.Context, o options, name string) (d *database, err error) {
	if o.store == "sqlite" {
		if o.prefill > 0 || o.delay > 0 || o.work == "soak" {
			return nil, errors.New("-prefill, -delay and the soak need PostgreSQL")
		}
		dir, err := os.MkdirTemp("", name)
		if err != nil {
			return nil, err
		}
		d = &database{address: filepath.Join(dir, "sagas.db"), remove: func() { _ = os.RemoveAll(dir) }}
		return d, d.open(sqlite.Open)
	}
	var from string
	if o.prefill > 0 {
		template, err := prefilled(ctx, o.store, o.prefill)
		if err != nil {
			return nil, fmt.Errorf("prefill: %w", err)
		}
		from = " TEMPLATE " + template + " STRATEGY FILE_COPY"
	}
	return createPostgres(ctx, o.store, name, from)
}

func createPostgres(ctx context.Context, server, name, from string) (*database, error) {
	if err := execute(ctx, server, "CREATE DATABASE "+name+from); err != nil {
		return nil, err
	}
	address, err := url.Parse(server)
	if err != nil {
		return nil, err
	}
	address.Path = name
	d := &database{address: address.String()}
	d.remove = func() { _ = execute(context.Background(), server, "DROP DATABASE IF EXISTS "+name+" WITH (FORCE)") }
	return d, d.open(postgres.Open)
}

func execute(ctx context.Context, address, statement string) error {
	conn, err := pgx.Connect(ctx, address)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, statement)
	return err
}

func (d *database) open(open func(string) (*gorm.DB, error)) (err error) {
	if d.DB, err = open(d.address); err != nil {
		d.remove()
	}
	return err
}

func (d *database) disconnect() {
	if pool, err := d.DB.DB(); err == nil {
		_ = pool.Close()
	}
}

func (d *database) drop() {
	d.disconnect()
	d.remove()
}

// expectRows waits for a table to have at least want rows, and fails unless it has just so many.
func (d *database) expectRows(ctx context.Context, table string, want int) (err error) {
	var got int64
	pollEvery(ctx, 250*time.Millisecond, func() bool {
		err = d.Table(table).Count(&got).Error
		return err != nil || got >= int64(want)
	})
	if err == nil && got != int64(want) {
		return fmt.Errorf("table %s has %d rows, not %d", table, got, want)
	}
	return err
}

// tableSizes returns the size of all tables with their indexes, and key=value pairs of the largest.
func (d *database) tableSizes(ctx context.Context) (totalMiB float64, largest string, err error) {
	var tables []struct {
		Name  string
		Bytes int64
	}
	err = d.WithContext(ctx).Raw("SELECT relname AS name, pg_total_relation_size(relid) AS bytes FROM pg_stat_user_tables ORDER BY 2 DESC").Scan(&tables).Error
	var pairs []string
	for i, table := range tables {
		mib := float64(table.Bytes) / (1 << 20)
		if totalMiB += mib; i < 4 {
			pairs = append(pairs, fmt.Sprintf("%s_mib=%.1f", strings.TrimPrefix(table.Name, "sagabus_"), mib))
		}
	}
	return totalMiB, strings.Join(pairs, " "), err
}
